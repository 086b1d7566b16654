"""Users, and the built-in users and groups."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from msgspec import Struct, field

from kubeling._apimachinery.objects import Obj, without_empty

MASTERS = "system:masters"
AUTHENTICATED = "system:authenticated"


class User(Struct, frozen=True):
    """An authenticated user (user.Info)."""

    name: str
    groups: tuple[str, ...] = ()
    uid: str = ""
    extra: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def as_user_info(self) -> Obj:
        extra = {key: list(values) for key, values in self.extra.items()}
        return without_empty(username=self.name, uid=self.uid, groups=list(self.groups), extra=extra)


ADMIN = User("kubernetes-admin", (MASTERS, AUTHENTICATED))
ANONYMOUS = User("system:anonymous", ("system:unauthenticated",))
