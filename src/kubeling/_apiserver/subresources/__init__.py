"""Subresources and reviews: scale, binding, eviction, token, log and exec."""
