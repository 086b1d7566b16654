"""Deletes and stops objects, and decides which must be kept."""
