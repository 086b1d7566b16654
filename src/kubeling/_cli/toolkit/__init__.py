"""The commands that work on any cluster."""
