"""The program that set-up still builds for embedding models."""

EMBEDDING_TOOL = "tritforge-embed"
