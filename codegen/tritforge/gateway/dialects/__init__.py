"""One module for each API. They only translate JSON, so they need no server to be tested."""
