"""The names that the package exports."""
