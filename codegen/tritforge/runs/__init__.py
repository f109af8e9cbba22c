"""From a model's name to its answers: the plan of a run, and talking to its engine."""
