"""Kubeling's base error, and API errors with their constructors (apimachinery's api/errors)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

from kubeling._apimachinery.objects import Obj, without_empty
from kubeling._apimachinery.text import quote, summarize

if TYPE_CHECKING:
    from kubeling._apimachinery.field_errors import FieldError
    from kubeling._apimachinery.resources import Resource

# A cause can be a hundred times the size of the input that it is about, so a Status holds only this many.
_MAX_CAUSES = 1000


class KubelingError(Exception):
    """The base of every error that Kubeling raises on purpose. Its message is meant for the user."""


class TransportError(KubelingError):
    """The server could not be reached, or gave no whole answer in time. A write may or may not have happened."""


class ErrorGroup(ExceptionGroup[KubelingError], KubelingError):  # noqa: N818  (as in ExceptionGroup)
    """Several objects failed. A single failure is raised as itself, so `except*` handles both."""

    def __str__(self) -> str:
        return "\n  ".join([f"{len(self.exceptions)} failures:", *map(str, self.exceptions)])

    def derive(self, errors: Sequence[KubelingError], /) -> ErrorGroup:  # type: ignore[override]
        return ErrorGroup(self.message, errors)


def raise_all(errors: Sequence[KubelingError]) -> None:
    """Raises the distinct errors, if there are any: one as itself, and several as a flat group."""
    leaves: list[Any] = [
        leaf for error in errors for leaf in (error.exceptions if isinstance(error, ErrorGroup) else [error])
    ]
    if distinct := list({str(leaf): leaf for leaf in leaves}.values()):
        raise distinct[0] if len(distinct) == 1 else ErrorGroup("several objects failed", distinct)


class ApiError(KubelingError):
    """The API server refused a request."""

    # The default status code and reason, which each subclass declares.
    _defaults: ClassVar[tuple[int, str]] = (500, "")

    def __init_subclass__(cls, *, code: int = 0, reason: str = "") -> None:
        if code:
            cls._defaults = code, reason

    def __init__(self, message: str, details: Obj | None = None, *, code: int = 0, reason: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.details = details
        self.code = code or self._defaults[0]
        self.reason = self._defaults[1] if reason is None else reason

    @property
    def status(self) -> Obj:
        """The `Status` object that describes this error."""
        status = {"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure", "message": self.message}
        details = {} if self.details is None else {"details": self.details}
        return {**status, **without_empty(reason=self.reason), **details, "code": self.code}

    @classmethod
    def _about(cls, resource: Resource, name: str, message: str, **more: Any) -> Self:
        return cls(message, without_empty(name=name, group=resource.group, kind=resource.plural, **more))


class BadRequestError(ApiError, code=400, reason="BadRequest"):
    """400: the request could not be understood."""


class UnauthorizedError(ApiError, code=401, reason="Unauthorized"):
    """401: the credentials are missing or not accepted."""


class ForbiddenError(ApiError, code=403, reason="Forbidden"):
    """403: access control or admission refused the request."""


class NotFoundError(ApiError, code=404, reason="NotFound"):
    """404: there is no such object or resource."""


class AlreadyExistsError(ApiError, code=409, reason="AlreadyExists"):
    """409: the name is taken."""


class ConflictError(ApiError, code=409, reason="Conflict"):
    """409: the object has changed since it was read, or another manager owns a field."""


class GoneError(ApiError, code=410, reason="Expired"):
    """410: the server no longer has the history that the request starts from."""


class InvalidError(ApiError, code=422, reason="Invalid"):
    """422: the object breaks a rule. `details["causes"]` names each field."""


class TooManyRequestsError(ApiError, code=429, reason="TooManyRequests"):
    """429: try again later."""


def error_from_status(status: Obj, code: int) -> ApiError:
    reason, code = status.get("reason", ""), status.get("code") or code
    by_code = {class_._defaults[0]: class_ for class_ in ApiError.__subclasses__() if class_.__module__ == __name__}
    error = AlreadyExistsError if reason == "AlreadyExists" else by_code.get(code, ApiError)
    return error(status.get("message", ""), status.get("details"), code=code, reason=reason)


def success(**fields: Any) -> Obj:
    return {"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success", **fields}


def not_found(resource: Resource, name: str) -> NotFoundError:
    return NotFoundError._about(resource, name, f"{resource} {quote(name)} not found")


def no_such_route() -> NotFoundError:
    return NotFoundError("the server could not find the requested resource", {})


def already_exists(resource: Resource, name: str, *, terminating: bool = False) -> AlreadyExistsError:
    prefix = "object is being deleted: " if terminating else ""
    return AlreadyExistsError._about(resource, name, f"{prefix}{resource} {quote(name)} already exists")


def conflict(resource: Resource, name: str, cause: str) -> ConflictError:
    return ConflictError._about(resource, name, f"Operation cannot be fulfilled on {resource} {quote(name)}: {cause}")


def forbidden(resource: Resource, name: str, cause: str, causes: Sequence[Obj] = ()) -> ForbiddenError:
    subject = f"{resource} {quote(name)}" if name else str(resource)
    return ForbiddenError._about(resource, name, f"{subject} is forbidden: {cause}", causes=list(causes))


def invalid(group: str, kind: str, name: str, errors: Sequence[FieldError]) -> InvalidError:
    errors = errors[:_MAX_CAUSES]
    message = f"{kind}{'.' if group else ''}{group} {quote(name)} is invalid: {summarize(map(str, errors))}"
    causes = [error.as_cause() for error in errors]
    return InvalidError(message, without_empty(name=name, group=group, kind=kind, causes=causes))


def method_not_allowed() -> ApiError:
    message = "the server does not allow this method on the requested resource"
    return ApiError(message, {}, code=405, reason="MethodNotAllowed")


def too_large(cause: str) -> ApiError:
    return ApiError(f"Request entity too large: {cause}", code=413, reason="RequestEntityTooLarge")


def internal_error(cause: str) -> ApiError:
    return ApiError(f"Internal error occurred: {cause}", {"causes": [{"message": cause}]}, reason="InternalError")


def not_implemented(what: str) -> ApiError:
    return ApiError(f"Kubeling does not implement {what}", code=501, reason="NotImplemented")


def unavailable(cause: str) -> ApiError:
    return ApiError(cause, code=503, reason="ServiceUnavailable")
