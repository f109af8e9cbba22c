"""Shape files: YAML to validated records, and matmul shapes from dimensions."""
