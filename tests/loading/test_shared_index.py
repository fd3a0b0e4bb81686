"""Host memory does not multiply with ranks: a node holds a large index once."""

import psutil
import pytest

from raydali import fn, pipeline_def
from support.clusters import actor_pids, shared_ray  # noqa: F401
from support.loading import Stream, bytes_left_in_store

pytestmark = pytest.mark.usefixtures("shared_ray")


@pytest.fixture
def listed(tmp_path):
    """A pipeline whose 100,000 names take 10 MB."""
    name = "n" * 99
    (tmp_path / name).write_bytes(b"\7")
    (tmp_path / "list.txt").write_text(f"{name} 0\n" * 100_000)
    return pipeline_def(lambda: fn.readers.file(file_list=tmp_path / "list.txt")[0], batch_size=2)


def test_ranks_and_their_actors_map_one_copy(listed, tmp_path, monkeypatch):
    monkeypatch.setenv("RAYDALI_CACHE", str(tmp_path / "cache"))
    with Stream(listed()) as first, Stream(listed()) as second:
        assert first.numbers(3) == second.numbers(3) == [7] * 3
        [entry] = (path for path in (tmp_path / "cache/mapped").iterdir() if path.is_file())
        for pid in (None, *actor_pids(first.loader), *actor_pids(second.loader)):
            [mapped] = (it for it in psutil.Process(pid).memory_maps() if it.path == str(entry))
            assert mapped.size >= 10_000_000 and mapped.anonymous == 0
        assert bytes_left_in_store(expected=4 << 20) <= 4 << 20


def test_without_a_cache_each_process_keeps_its_own_and_says_so(listed, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("RAYDALI_CACHE", str(tmp_path / "list.txt/cache"))
    with Stream(listed()) as stream:
        assert stream.numbers(3) == [7] * 3
    assert "keeps a copy of its own" in caplog.text
