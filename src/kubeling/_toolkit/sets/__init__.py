"""Shows what is there: the ApplySets of a cluster, their members, and how those have drifted."""
