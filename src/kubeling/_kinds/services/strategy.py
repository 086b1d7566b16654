"""Services."""

STRATEGIES = ()
