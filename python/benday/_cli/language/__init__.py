"""What the command does for language models."""
