"""Apply, prune, stop, scale, roll back and wait, on any cluster, through the `Api` protocol."""
