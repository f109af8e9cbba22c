"""The HTTP server in front of private engines. It owns access, limits and each API's dialect."""
