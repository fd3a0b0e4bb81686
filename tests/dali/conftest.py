import pytest

from support.tutorials import example


@pytest.fixture(scope="module")
def mnist_root(real_data, tmp_path_factory):
    root = tmp_path_factory.mktemp("extra")
    example("write_mnist_lmdb").write_mnist(real_data("mnist"), root)
    return root
