"""The limits that a container or a scheduler has set on this process, in either version of cgroups."""

import math
from collections.abc import Iterator
from pathlib import Path

_MEMBERSHIP, _ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def membership() -> str:
    """Equal for processes in the same cgroups."""
    return _text(_MEMBERSHIP)


def cpu_quota() -> float:
    """How many cores' worth of time it may use. Infinite where there is no limit."""
    limits = (
        _text(folder / "cpu.max").split()
        or [_text(folder / "cpu.cfs_quota_us"), _text(folder / "cpu.cfs_period_us")]
        for folder in _folders("cpu")
    )
    return min((int(quota) / int(period) for quota, period in limits if quota.isdigit()), default=math.inf)


def memory_limit() -> float:
    """In bytes. Infinite where there is none."""
    limits = (_text(at / "memory.max") or _text(at / "memory.limit_in_bytes") for at in _folders("memory"))
    return min((int(limit) for limit in limits if limit.isdigit()), default=math.inf)


def _folders(controller: str) -> Iterator[Path]:
    """Those of this process's group and of each above it, since all their limits apply."""
    for line in membership().splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(group).relative_to("/")
            yield from (_ROOT / controllers / folder for folder in (own, *own.parents))


def _text(path: Path) -> str:
    """A group has only the files of its controllers, and a container sees only some groups."""
    try:
        return path.read_text().strip()
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return ""
