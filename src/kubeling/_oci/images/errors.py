"""The error that anything to do with an image raises."""

from kubeling._apimachinery.errors import KubelingError


class ImageError(KubelingError):
    """An image that could not be loaded, pulled, unpacked or removed."""
