"""LimitRanges and ResourceQuotas."""

STRATEGIES = ()
