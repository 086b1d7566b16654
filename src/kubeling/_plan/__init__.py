"""`plan`: copies part of a cluster, rehearses a change on the copy, and reports the difference."""
