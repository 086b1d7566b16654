"""The batch group."""

STRATEGIES = ()
