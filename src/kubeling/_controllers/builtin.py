"""Which controllers there are, and which of them a cluster runs."""

from __future__ import annotations

from collections.abc import Sequence

from kubeling._controllers import (
    accounts,
    apps,
    batch,
    daemon_sets,
    deletion,
    disruption,
    network,
    scheduler,
    stateful_sets,
    storage,
)
from kubeling._core.errors import KubelingError
from kubeling._core.text import quote
from kubeling._core.tokens import Signer
from kubeling._runtime.controller import Controller


class ControllerChoiceError(KubelingError, ValueError):
    pass


def builtin_controllers(authority: str, signer: Signer | None = None) -> list[Controller]:
    """`authority` is the certificate that pods are given to trust. Each call gives controllers with fresh state."""
    areas = (deletion, apps, stateful_sets, daemon_sets, batch, network, storage, disruption, scheduler)
    return [*accounts.controllers(authority, signer), *(each for area in areas for each in area.controllers())]


def chosen(controllers: Sequence[Controller], choice: str) -> list[Controller]:
    """As kube-controller-manager's flag: `*` for all, `job` for one, `-job` for all but one. The first mention wins."""
    words = [word.strip() for word in choice.split(",") if word.strip()]
    known = sorted({each.name for each in controllers})
    for word in words:
        if word != "*" and word.removeprefix("-") not in known:
            raise ControllerChoiceError(f"no controller is named {quote(word)}: choose from {', '.join(known)}")
    if words and all(word.startswith("-") for word in words):
        others = quote(",".join(("*", *words)))
        raise ControllerChoiceError(f"{quote(choice)} would run no controller: for all the others, write {others}")

    def is_on(name: str) -> bool:
        return next((word == name for word in words if word.removeprefix("-") == name), "*" in words)

    return [each for each in controllers if is_on(each.name)]
