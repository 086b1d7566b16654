"""Allocates devices from ResourceSlices to pods' ResourceClaims (the DynamicResources plugin)."""
