"""Simulated containers, which follow a timeline or run a Python function."""
