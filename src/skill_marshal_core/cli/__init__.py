"""The `skill-marshal` command."""
