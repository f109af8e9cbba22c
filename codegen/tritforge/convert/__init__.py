"""From whatever a user points at to a GGUF file that runs."""
