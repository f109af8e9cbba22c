"""Fetching, patching and building llama.cpp."""
