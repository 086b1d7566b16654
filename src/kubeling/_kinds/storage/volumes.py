"""PersistentVolumes and their claims."""

STRATEGIES = ()
