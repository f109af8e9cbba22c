"""Readers of model checkpoints. Every format gives the same records, and weights stay on disk until used."""
