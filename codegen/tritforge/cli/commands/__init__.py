"""One module for each command, with a docstring, EXAMPLE, add_arguments(parser) and main(args, reporter)."""
