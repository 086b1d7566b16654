"""The kinds of storage.k8s.io."""

from kubeling._kinds.storage import classes, drivers

STRATEGIES = (*classes.STRATEGIES, *drivers.STRATEGIES)
