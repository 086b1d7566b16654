"""Reads and writes JSON, YAML and protobuf, and decodes built-in types."""
