"""Arguments, rich output and exit codes: the only layer that prints or exits."""
