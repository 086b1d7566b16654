"""Simulated nodes: what a kubelet would report, with no container behind it."""
