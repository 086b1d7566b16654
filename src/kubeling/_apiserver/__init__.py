"""The API server, as kube-apiserver."""
