"""The kinds of storage.k8s.io."""

from kubeling._apis.storage import csi, storageclass

STRATEGIES = (*storageclass.STRATEGIES, *csi.STRATEGIES)
