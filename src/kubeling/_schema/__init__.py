"""Decoding, patching and field ownership, driven by schemas. Nothing here does I/O."""
