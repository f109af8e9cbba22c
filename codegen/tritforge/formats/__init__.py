"""File formats that several packages read: GGUF headers, ggml's types, packed layouts and JSON."""
