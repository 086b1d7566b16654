"""The PersistentVolume binder (PersistentVolumeController)."""
