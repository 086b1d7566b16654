"""Nodes, and the statuses of components."""

STRATEGIES = ()
