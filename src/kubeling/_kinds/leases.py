"""Leases."""

STRATEGIES = ()
