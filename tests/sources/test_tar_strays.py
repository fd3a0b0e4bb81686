"""Files in a tar archive that belong to no sample."""

import pytest

from raydali import fn
from raydali.errors import DatasetError
from support import containers as c
from support.formats import read


def first_members(root, names, ext):
    path = c.write(root / "a.tar", c.tar_bytes((name, name.encode()) for name in names.split()))
    return [item.tobytes().decode() for item in read(lambda: fn.readers.webdataset(paths=path, ext=ext))[0]]


@pytest.mark.parametrize("ext", [["jpg"], ["jpg", "cls"], ["jpg", "json"]])
@pytest.mark.parametrize(
    "stray",
    ["README.md", "metadata.json", "docs/LICENSE.txt", "make.py", ".ipynb_checkpoints/1-checkpoint.cls"],
)
def test_a_stray_file_is_no_sample(tmp_path, stray, ext):
    names = f"1.jpg 1.cls 1.json {stray} 2.jpg 2.cls 2.json"
    assert first_members(tmp_path, names, ext) == ["1.jpg", "2.jpg"]


@pytest.mark.parametrize(("odd", "ext"), [("2.png", ["jpg"]), ("2.CLS", ["cls"]), ("2.cls", ["jpg", "cls"])])
def test_a_sample_that_ext_overlooks_does_not_vanish(tmp_path, odd, ext):
    with pytest.raises(DatasetError, match="the sample '2' has no"):
        first_members(tmp_path, f"README.md 1.jpg 1.cls {odd}", ext)
