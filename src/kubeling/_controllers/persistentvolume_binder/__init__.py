"""The controllers of PersistentVolumes and their claims."""
