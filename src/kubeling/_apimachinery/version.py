"""The Kubernetes release that Kubeling implements."""

KUBERNETES_VERSION = "1.34.3"
