import pytest

from support.clusters import shared_ray  # noqa: F401
from support.command import command  # noqa: F401
from support.store_server import StoreServer


@pytest.fixture
def store(tmp_path_factory, monkeypatch):
    """An empty bucket, and an empty disk cache."""
    monkeypatch.setenv("RAYDALI_CACHE", str(tmp_path_factory.mktemp("cache")))
    with StoreServer() as server:
        yield server
