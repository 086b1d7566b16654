"""Images: the cache that clusters share, and the archives and registries that fill it."""
