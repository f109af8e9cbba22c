"""Checking a conversion against its checkpoint: its predictions, and its tokens."""
