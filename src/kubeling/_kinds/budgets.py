"""PodDisruptionBudgets."""

STRATEGIES = ()
