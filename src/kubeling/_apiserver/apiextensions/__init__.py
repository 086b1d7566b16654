"""Custom kinds, served as their definitions say."""
