"""Pod Security: a namespace's labels hold its pods to one of the Pod Security Standards."""
