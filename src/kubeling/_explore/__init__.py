"""Runs a test again for each thing that could go wrong for its operator, and compares how the runs end."""
