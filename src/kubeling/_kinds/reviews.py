"""The kinds that ask who a caller is, and what they may do."""

STRATEGIES = ()
