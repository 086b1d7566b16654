"""PersistentVolumes, their claims, and the storage.k8s.io group."""
