"""PersistentVolumes and their claims."""

from __future__ import annotations

from kubeling._controllers.storage.claims import CLAIM_BINDER
from kubeling._controllers.storage.ephemeral import EPHEMERAL_VOLUME
from kubeling._controllers.storage.expansion import EXPANDER
from kubeling._controllers.storage.protection import ATTRIBUTES_PROTECTION, VOLUME_PROTECTION, claim_protection
from kubeling._controllers.storage.provisioner import PROVISIONER, VOLUME_DELETER
from kubeling._controllers.storage.volumes import VOLUME_BINDER
from kubeling._runtime.controller import Controller


def controllers() -> list[Controller]:
    binder, provisioner = (CLAIM_BINDER, VOLUME_BINDER), (PROVISIONER, VOLUME_DELETER)
    protection = claim_protection(), VOLUME_PROTECTION, ATTRIBUTES_PROTECTION
    return [*binder, EXPANDER, *protection, EPHEMERAL_VOLUME, *provisioner]
