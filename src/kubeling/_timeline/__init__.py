"""The timeline: a record of the writes to a cluster, and the page that shows it."""
