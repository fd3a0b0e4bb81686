import pytest


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """Gives each test an empty disk cache."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("RAYDALI_CACHE", str(folder))
    monkeypatch.delenv("RAYDALI_CACHE_LIMIT", raising=False)
    return folder


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr("raydali.sources.storage.retries.DELAYS", (0, 0, 0))
