"""The schemas of custom kinds: pruning, defaults, validation and rules."""
