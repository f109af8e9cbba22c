"""What a request means, and whether its answer keeps the promise: typed records and pure functions."""
