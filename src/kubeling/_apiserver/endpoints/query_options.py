"""A request's query parameters, as the options that the registry takes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from kubeling._apimachinery.api import PLAIN_WRITE, PatchType, WriteOptions
from kubeling._apimachinery.errors import ApiError, BadRequestError, invalid
from kubeling._apimachinery.field_errors import FieldError, Forbidden, NotSupported, Path, Required
from kubeling._apimachinery.numbers import parse_int
from kubeling._apimachinery.objects import Obj, dig, edited
from kubeling._apimachinery.times import duration_problem
from kubeling._apis.validation.metadata import manager_name
from kubeling._apiserver.endpoints.request_body import bounded, read_body
from kubeling._apiserver.http.messages import HttpRequest
from kubeling._apiserver.registry.codec import plain_codec
from kubeling._apiserver.registry.delete import option_errors
from kubeling._apiserver.registry.get_list_watch import ListOptions

_OPTION_KINDS = {"POST": "CreateOptions", "PUT": "UpdateOptions", "PATCH": "PatchOptions", "DELETE": "DeleteOptions"}


def integer(request: HttpRequest, parameter: str) -> int | None:
    if parameter not in request.query:
        return None
    try:
        return parse_int(request.parameter(parameter))
    except ValueError as error:
        raise BadRequestError(str(error)) from None


def check_timeout(request: HttpRequest) -> None:
    if (text := request.parameter("timeout")) and (problem := duration_problem(text)):
        raise BadRequestError(f"invalid timeout specified in the request URL - {problem}")


def _flag(request: HttpRequest, parameter: str) -> bool | None:
    return request.is_true(parameter) if parameter in request.query else None


def list_options(request: HttpRequest) -> ListOptions:
    return ListOptions(
        timeout_seconds=integer(request, "timeoutSeconds") or 0,
        labels=request.parameter("labelSelector"),
        fields=request.parameter("fieldSelector"),
        version=request.parameter("resourceVersion"),
        version_match=request.parameter("resourceVersionMatch"),
        limit=integer(request, "limit") or 0,
        continue_token=request.parameter("continue"),
        send_initial_events=_flag(request, "sendInitialEvents"),
        allow_bookmarks=request.is_true("allowWatchBookmarks"),
    )


def write_options(request: HttpRequest, patch_type: PatchType | None = None) -> WriteOptions:
    if not request.query and patch_type is not PatchType.APPLY:
        return PLAIN_WRITE
    options = WriteOptions(
        dry_run="dryRun" in request.query,
        field_manager=request.parameter("fieldManager"),
        field_validation=request.parameter("fieldValidation"),
        force=request.is_true("force"),
    )
    _refuse(request, [*_write_errors(request, options, patch_type)])
    return options


def delete_options(request: HttpRequest) -> tuple[WriteOptions, Obj]:
    """A body, if there is one, replaces the query."""
    codec = plain_codec("meta.k8s.io/v1", "DeleteOptions")
    if request.body:
        value = bounded(read_body(request, codec)).value
        if dig(value, "kind", default="DeleteOptions") not in ("DeleteOptions", ""):
            raise ApiError("decoded object cannot be converted to DeleteOptions")
    else:
        preconditions = {key: request.parameter(key) for key in ("uid", "resourceVersion") if request.parameter(key)}
        value = edited(
            {},
            gracePeriodSeconds=integer(request, "gracePeriodSeconds"),
            orphanDependents=_flag(request, "orphanDependents"),
            propagationPolicy=request.query.get("propagationPolicy", [None])[0],
            dryRun=request.query.get("dryRun"),
            preconditions=preconditions or None,
        )
    try:
        options = codec.decode(value).object
    except ValueError as error:
        raise BadRequestError(f"cannot read the DeleteOptions: {error}") from None
    _refuse(request, [*option_errors(options), *_dry_run_errors(options.get("dryRun", ()))])
    return WriteOptions(dry_run="dryRun" in options), options


def _refuse(request: HttpRequest, errors: Sequence[FieldError]) -> None:
    if errors:
        raise invalid("meta.k8s.io", _OPTION_KINDS[request.method], "", errors)


def _dry_run_errors(modes: Sequence[str]) -> Iterator[FieldError]:
    if any(mode != "All" for mode in modes):
        yield NotSupported("dryRun", modes, ["All"])


def _write_errors(request: HttpRequest, options: WriteOptions, patch_type: PatchType | None) -> Iterator[FieldError]:
    manager = options.field_manager
    if patch_type is PatchType.APPLY and not manager:
        yield Required("fieldManager", "is required for apply patch")
    if patch_type not in (None, PatchType.APPLY) and "force" in request.query:
        yield Forbidden("force", "may not be specified for non-apply patch")
    yield from manager_name(manager, Path("fieldManager"))
    yield from _dry_run_errors(request.query.get("dryRun", ()))
    if options.field_validation not in (modes := ("", "Ignore", "Strict", "Warn")):
        yield NotSupported("fieldValidation", options.field_validation, modes)
