"""The release of Kubernetes whose behaviour this is."""

KUBERNETES_VERSION = "1.34.3"
