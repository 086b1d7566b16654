"""Wiring: puts a store, a registry, a server and controllers together."""
