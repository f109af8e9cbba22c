"""Looking after a home: what `doctor` examines and what `clean` frees."""
