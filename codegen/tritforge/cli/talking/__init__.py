"""What `run` does with a private server: scripts, the chat, and how answers are shown."""
