import importlib

import pytest

from support.clusters import shared_ray  # noqa: F401


@pytest.fixture(params=["numpy", "torch", "jax"])
def framework(request):
    pytest.importorskip(request.param)
    return request.param


@pytest.fixture
def iterator(framework):
    """The framework's `DistributedIterator`."""
    module = "raydali" if framework == "numpy" else f"raydali.integrations.{framework}"
    return importlib.import_module(module).DistributedIterator
