"""Why an object is stuck, and what it owns. Nothing here changes a cluster."""
