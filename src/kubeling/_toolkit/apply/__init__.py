"""Server-side apply of many objects, with ApplySets and pruning."""
