"""Fetching, patching and building llama.cpp, and the command lines of its tools."""
