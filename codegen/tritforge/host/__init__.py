"""This machine: its CPU and compilers, paths, locks, files and commands."""
