"""PriorityClasses and RuntimeClasses."""

STRATEGIES = ()
