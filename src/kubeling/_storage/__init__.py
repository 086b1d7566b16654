"""Revisioned storage with lists and watches. It knows keys and objects, and nothing of kinds."""
