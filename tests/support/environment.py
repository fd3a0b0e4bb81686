"""Changes this process's environment while other threads may read it."""

import contextlib
import os


@contextlib.contextmanager
def environment(variables):
    """Inside this block there are just these variables. Afterwards all are as before, whoever set them.

    `mock.patch.dict` would empty the C library's table and rebuild it, which can crash a thread in `getenv`.
    """
    former = dict(os.environ)
    _change_to(variables)
    try:
        yield
    finally:
        _change_to(former)


def _change_to(variables):
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables)
