"""The kinds that make pods from a template."""
