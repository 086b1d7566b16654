"""CustomResourceDefinitions."""

STRATEGIES = ()
