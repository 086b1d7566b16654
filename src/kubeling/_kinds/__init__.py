"""A declaration per kind, of what its schema cannot say: defaults, rules, columns and subresources."""
