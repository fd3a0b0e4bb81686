"""The host sets aside as much GPU memory for Huffman tables as the kernels fill."""

import re
from pathlib import Path

from raydali.cuda.jpeg import layout


def test_the_host_and_the_kernels_agree_on_the_size_of_the_tables():
    header, constants = Path(layout.__file__).with_name("huffman.cuh").read_text(), {}
    for name, formula in re.findall(r"^constexpr int (\w+) = (.+?);", header, re.MULTILINE):
        constants[name] = eval(formula, {}, constants)
    assert constants["TABLES_PER_IMAGE"] * constants["TABLE_SLOTS"] * 2 == layout.TABLE_BYTES
