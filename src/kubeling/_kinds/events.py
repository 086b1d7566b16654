"""Events, in both of their APIs."""

STRATEGIES = ()
