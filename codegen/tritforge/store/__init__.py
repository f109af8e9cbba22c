"""The models on this machine: what a MODEL argument means, downloads, and the default model."""
