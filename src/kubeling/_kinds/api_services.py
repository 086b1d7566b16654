"""APIServices."""

STRATEGIES = ()
