"""Conditions, readiness, and waiting for them."""
