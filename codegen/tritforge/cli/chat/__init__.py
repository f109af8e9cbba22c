"""What `run` does with its engine: scripts, the chat, and how answers are shown."""
