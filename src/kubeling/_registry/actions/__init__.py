"""Creates that do something rather than store their body: bindings, evictions, tokens and reviews."""
