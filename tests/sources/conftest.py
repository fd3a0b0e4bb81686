import pytest

from support.store_server import StoreServer


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """Gives each test an empty disk cache."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("RAYDALI_CACHE", str(folder))
    monkeypatch.delenv("RAYDALI_CACHE_LIMIT", raising=False)
    return folder


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr("raydali.sources.storage.patience._DISK_PAUSES", (0, 0))


@pytest.fixture
def store(cache, monkeypatch):
    """An empty object store, and the only one that clients can reach."""
    with StoreServer() as store:
        yield store
        monkeypatch.undo()  # What a test has set on top of the server's variables goes before they do.
