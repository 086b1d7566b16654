"""A folder for each API group, with each kind's strategy: defaults, validation, columns and subresources."""
