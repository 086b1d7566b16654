"""Rehearses a change to any cluster on a copy of it, in a control plane that has no listener."""
