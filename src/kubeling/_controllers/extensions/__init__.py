"""What the API server itself does for CustomResourceDefinitions and APIServices."""

from __future__ import annotations

from collections.abc import Mapping

from kubeling._controllers.extensions.api_services import AUTOREGISTRATION, availability
from kubeling._controllers.extensions.cleanup import CLEANUP
from kubeling._controllers.extensions.naming import NAMING
from kubeling._core.objects import NOTHING
from kubeling._runtime.controller import Controller


def controllers(services: Mapping[str, str] = NOTHING) -> list[Controller]:
    """`services` maps NAMESPACE/NAME to the URL that stands for that Service, or to "ignore"."""
    return [NAMING, CLEANUP, AUTOREGISTRATION, availability(services)]
