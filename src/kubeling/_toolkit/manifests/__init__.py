"""Reads manifests as kubectl does."""
