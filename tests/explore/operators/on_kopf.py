"""Imports kopf, and runs its handlers with short pauses."""

import logging
import sys

# kopf would import these only to log in, which takes longer than the rest of its start.
sys.modules.update(dict.fromkeys(("kubernetes", "kubernetes_asyncio", "pykube")))

import kopf  # noqa: E402


@kopf.on.startup()
def configure(settings, **_):
    settings.networking.error_backoffs = [0.05] * 5
    settings.posting.enabled = False


def run():
    logging.basicConfig(level=logging.INFO)
    kopf.run(clusterwide=True, standalone=True)
