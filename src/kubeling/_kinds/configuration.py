"""ConfigMaps and Secrets."""

STRATEGIES = ()
