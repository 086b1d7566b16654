"""The error that anything to do with an image raises."""

from kubeling._apimachinery.errors import KubelingError


class ImageError(KubelingError):
    """An image that could not be loaded, pulled, unpacked or removed."""


def as_rpc_error(error: ImageError) -> str:
    """The message as a kubelet shows it. containerd names the kind of an error in its last words."""
    code = {"not found": "NotFound", "failed precondition": "FailedPrecondition"}.get(str(error).rpartition(": ")[2])
    return f"rpc error: code = {code} desc = {error}" if code else str(error)
