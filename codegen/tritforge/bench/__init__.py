"""Synthetic checkpoints and measurements of speed."""
