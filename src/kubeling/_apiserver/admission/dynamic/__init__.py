"""Admission that objects in the cluster configure: webhooks and policies. None of it loads until there are some."""
