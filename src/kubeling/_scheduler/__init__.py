"""The scheduler, which assigns each pod to a node (kube-scheduler)."""
