"""Finding the fastest tiles for this machine, and remembering them."""
