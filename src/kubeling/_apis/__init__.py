"""Each built-in kind's strategy (defaults, validation, columns, subresources), in a module or folder per API group."""
