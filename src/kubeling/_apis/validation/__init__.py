"""Validators that several API groups share."""
