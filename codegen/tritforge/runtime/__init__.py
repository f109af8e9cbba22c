"""Finding and starting built programs, which needs no compiler, no lock and no network."""
