"""The Strategy class: all that the generic write path needs to know of a kind beyond its schema."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol

from msgspec import Struct, field

from kubeling._apimachinery import names
from kubeling._apimachinery.api import Propagation
from kubeling._apimachinery.identity import User
from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.resources import Ref, Resource
from kubeling._apis.columns import CREATED_AT, NAME, Column
from kubeling._apis.validation.fields import UpdateValidator, Validator
from kubeling._schema.serializer.decoding import Defaults
from kubeling._util.randomness import Randomness

# In `generation_follows`, this means every field but the metadata and a status that has its own subresource.
ALL_CONTENT = ("*",)


class Lister(Protocol):
    """A reader of stored objects that is synchronous and skips authorization."""

    def get(self, ref: Ref) -> Obj | None: ...

    def list(self, resource: Resource, namespace: str = "") -> Sequence[Obj]: ...


class WriteContext(Struct, frozen=True):
    """What `prepare_for_write` may use besides the objects: time, user, randomness and stored objects."""

    now: str
    user: User
    dry_run: bool
    random: Randomness
    lister: Lister
    # Adds a warning that is sent even if the object is then refused.
    warn: Callable[[str], None]


# PrepareForCreate and PrepareForUpdate in one hook: the old object is None on a create.
# The hook returns an edited copy, or raises `ApiError`.
Prepare = Callable[[Obj, Obj | None, WriteContext], Obj]
Warn = Callable[[Obj, Obj | None], Iterable[str]]


class Subresource(Struct, frozen=True, kw_only=True):
    """A subresource through which a part of the object is written, such as `finalize`.

    The `fixed` fields keep their stored values and get no field manager. Only the kind's metadata validators run.
    """

    name: str
    fixed: tuple[str, ...] = ()
    # The fields that get no field manager, if they differ from `fixed`.
    unowned: tuple[str, ...] | None = None
    prepare_for_write: Callable[[Obj, Obj, WriteContext], Obj] | None = None
    validate: tuple[Validator, ...] = ()
    validate_update: tuple[UpdateValidator, ...] = ()
    warnings: Warn | None = None


class StatusSubresource(Subresource, frozen=True, kw_only=True):
    """The `status` subresource (a status strategy). When a kind has it, other writes cannot change `status`."""

    name: str = "status"
    fixed: tuple[str, ...] = ("spec",)
    # Whether a write to the main resource may set the status too. Otherwise a new object's status starts empty.
    settable_on_create: bool = False
    settable_on_update: bool = False


class ScaleSubresource(Struct, frozen=True, kw_only=True):
    """The `scale` subresource: where a kind keeps its replica counts, and its selector as text."""

    wanted: str = "spec.replicas"
    actual: str = "status.replicas"
    selector: Callable[[Obj], str]
    # Whether a written Scale is validated itself. Otherwise its count is validated with the rest of the object.
    is_validated: bool = True


class Termination(Struct, frozen=True, kw_only=True):
    """The hooks of a kind whose first DELETE only marks the object, for a controller to finish the deletion."""

    # Takes the object, already marked, with the DeleteOptions and the present time.
    begin: Callable[[Obj, Obj, str], Obj]
    # Whether something besides `metadata.finalizers` keeps the object.
    is_held: Callable[[Obj], bool] = lambda _: False


class Conversion(Struct, frozen=True, kw_only=True):
    """The functions between a served version and the stored one."""

    to_stored: Callable[[Obj], Obj]
    from_stored: Callable[[Obj], Obj]


class Strategy(Struct, frozen=True, kw_only=True, eq=False):
    """A kind's behaviour on writes, deletes and in tables (RESTCreateStrategy, RESTUpdateStrategy and others)."""

    resource: Resource
    defaults: Defaults = field(default_factory=dict)
    prepare_for_write: Prepare | None = None
    # The fields whose change raises `metadata.generation`.
    generation_follows: tuple[str, ...] = ()
    # The fields that get no field manager (GetResetFields). The default is `status`, where that is a subresource.
    unowned: tuple[str, ...] | None = None

    name_format: names.Format = names.dns_subdomain
    # Whether an update, too, must leave `generateName` in that format.
    rechecks_prefix: bool = True
    # Whether a finalizer needs a domain, unless it is one of Kubernetes' own.
    standard_finalizers: bool = True
    # These run on create and update. An update skips a `FieldValidator` whose value it does not change.
    validate: tuple[Validator, ...] = ()
    validate_create: tuple[Validator, ...] = ()
    validate_update: tuple[UpdateValidator, ...] = ()
    warnings: Warn | None = None
    warnings_on_create: tuple[Callable[[Obj], Iterable[str]], ...] = ()
    # Whether its objects come many to a template, so that creates are worth the registry's template cache.
    has_replicas: bool = False
    # Whether its objects are mostly long strings. Those are quick to encode again, so their JSON is not kept.
    is_mostly_text: bool = False
    # The top-level fields whose values no error may quote.
    secret_fields: tuple[str, ...] = ()

    subresources: tuple[Subresource, ...] = ()
    scale: ScaleSubresource | None = None
    conversion: Conversion | None = None
    columns: tuple[Column, ...] = (NAME, CREATED_AT)
    row_conditions: Callable[[Obj], list[Obj]] | None = None
    # Field selector labels besides name and namespace: a path in the stored object, or a function of it.
    selectable_fields: Mapping[str, str | Callable[[Obj], Any]] = field(default_factory=dict)

    allow_create_on_update: bool = False
    allow_unconditional_update: bool = True
    # The propagation policy of a delete that names none. It is None for a kind that cannot have dependents.
    propagation: Propagation | None = Propagation.BACKGROUND
    # The grace period that an object gets, given the one asked for.
    grace_seconds: Callable[[Obj, int | None], int] | None = None
    termination: Termination | None = None
    delete_returns_object: bool = False
    # The warnings for a delete, given its DeleteOptions.
    delete_warnings: Callable[[Obj], Iterable[str]] | None = None
    # The objects that are created and deleted in the same commit as this one, such as a Service's IPAddress.
    allocations: Callable[[Obj], Mapping[Ref, Obj]] | None = None
