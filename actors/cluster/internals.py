"""The private parts of Ray that joining an embedded cluster needs. The keeper patches two more.

Ray reads these settings once a process, and has no public way to change them. Try each new version of Ray
against tests/loading/test_embedded.py before raising the bound in pyproject.toml.
"""

import contextlib
import os
from collections.abc import Iterator


@contextlib.contextmanager
def joining(auth_mode: str, token_path: str) -> Iterator[None]:
    """`ray.init` in this block stays on loopback, and uses this token until `reload_authentication`."""
    from unittest.mock import patch

    from ray._private import ray_constants

    wanted = {"RAY_AUTH_MODE": auth_mode, "RAY_AUTH_TOKEN_PATH": token_path, "RAY_AUTH_TOKEN": None}
    former = _set_variables(wanted)
    try:
        reload_authentication()
        with patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False):
            yield
    except BaseException:
        _set_variables(former)
        reload_authentication()
        raise
    _set_variables(former)


def reload_authentication() -> None:
    """Makes Ray read its mode and its token from the environment again."""
    from ray import _raylet

    _raylet.Config.initialize("")  # type: ignore[attr-defined]
    _raylet.AuthenticationTokenLoader.instance().reset_cache()  # type: ignore[attr-defined]


def _set_variables(values: dict[str, str | None]) -> dict[str, str | None]:
    """Returns what they were. None is unset."""
    former = {name: os.environ.pop(name, None) for name in values}
    os.environ.update({name: value for name, value in values.items() if value is not None})
    return former
