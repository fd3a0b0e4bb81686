"""Settings and fixtures that all tests share."""

import os
import socket
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from raydali.cuda.device import gpu_count
from support import images

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Tests share the GPU.
os.environ["RES_OPTIONS"] = "attempts:0"  # PyTorch's TCP store would ask a name server about loopback.
# No client may look for a cloud's credentials beyond this machine, even in a test that starts no store.
_REFUSING = socket.socket()  # It is ours, and never listens.
_REFUSING.bind(("127.0.0.1", 0))
_NOWHERE = "{}:{}".format(*_REFUSING.getsockname())
os.environ.update(AWS_EC2_METADATA_DISABLED="true", AWS_METADATA_ENDPOINT=f"http://{_NOWHERE}")
os.environ.update(NO_GCE_CHECK="true", GCE_METADATA_HOST=_NOWHERE, GCE_METADATA_IP=_NOWHERE)
os.environ["AZURE_MSI_ENDPOINT"] = f"http://{_NOWHERE}"

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps indexes and unpacked data out of the user's own cache."""
    os.environ["RAYDALI_CACHE"] = str(tmp_path_factory.mktemp("cache"))


def pytest_collection_modifyitems(items):
    """Runs the tests that launch clusters early, so that no worker ends on one alone.

    Only the image tests come before them. Those fill Numba's cache, or every actor would compile for itself.
    """
    places = {"images": 0, "training": 1, "loading": 2}
    items.sort(key=lambda item: places.get(item.path.parent.name, len(places)))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not gpu_count():
        pytest.skip("this machine has no GPU")


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    """Runs a test once on each back end."""
    return request.param


@pytest.fixture(scope="session")
def real_data():
    """Finds public data by its path under RAYDALI_TEST_DATA, and skips the test where it is absent."""
    given = os.environ.get("RAYDALI_TEST_DATA")
    root = given and Path(given).resolve()  # Now, since a test may change folder before it asks.

    def find(name):
        if not root:
            pytest.skip("RAYDALI_TEST_DATA is not set")
        if not Path(root, name).exists():
            pytest.skip(f"RAYDALI_TEST_DATA has no {name}")
        return Path(root, name).resolve()

    return find


@pytest.fixture(scope="session")
def photos(real_data):
    return real_data("imagenet-200")


@pytest.fixture(scope="session")
def image_folder(tmp_path_factory):
    """24 small JPEGs of different sizes, in three class folders."""
    return images.write_class_folders(tmp_path_factory.mktemp("images"), count=24, classes=3)
