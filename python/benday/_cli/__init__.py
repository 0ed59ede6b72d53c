"""The `benday` command, which docs/cli.md describes."""
