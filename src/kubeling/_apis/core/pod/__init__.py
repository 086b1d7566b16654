"""Pods, and the pod specs that other kinds hold as templates."""
