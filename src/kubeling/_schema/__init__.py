"""Schema-driven decoding, patching, managed fields, custom resource validation and CEL. Nothing here does I/O."""
