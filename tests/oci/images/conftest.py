import pytest

from kubeling._oci.images.store import ImageStore


@pytest.fixture
def store(tmp_path, monkeypatch):
    """An empty cache, which commands use too."""
    monkeypatch.setenv("KUBELING_IMAGE_CACHE", str(tmp_path / "cache"))
    return ImageStore()
