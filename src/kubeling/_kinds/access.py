"""ServiceAccounts, roles and their bindings."""

STRATEGIES = ()
