"""`metadata.managedFields` and server-side apply."""
