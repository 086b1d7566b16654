"""The kubeling command."""
