"""Which progressive JPEGs the GPU is given, and where their data goes. This needs no GPU."""

import itertools

import numpy as np
import pytest

from raydali.cpu.formats.jpeg_script import MAX_SCANS
from raydali.cuda.jpeg import layout as baseline
from raydali.cuda.jpeg.progressive import layout
from support import progressive
from support.decoding import decode_bytes, opened
from support.images import encode, picture

DC, AC = ((0,), 0, 0, 0, 0), ((0,), 1, 63, 0, 0)
SOUND = encode(picture(30, 40), progressive=True)


def is_taken(file):
    return layout.takes_progressive(opened([file]))[0]


def grey(*script):
    return progressive.write(20, 20, None, script, np.random.default_rng(0))


def before_last_scan(extra):
    at = SOUND.rindex(b"\xff\xda")
    return SOUND[:at] + extra + SOUND[at:]


def one_by_one(scans):
    return grey(DC, *(((0,), k, k, 0, 0) for k in range(1, scans - 1)), ((0,), scans - 1, 63, 0, 0))


def test_every_regular_file_is_taken_and_is_sound():
    files = [
        *progressive.every_kind(),
        one_by_one(MAX_SCANS),
        before_last_scan(b"\xff\xff" + progressive.segment(0xFE, b"\xff\xd9 a comment")),
    ]
    assert layout.takes_progressive(opened(files)).all()
    assert [why for why in map(decode_bytes, files) if isinstance(why, str)] == []


OTHERS = {
    "baseline": lambda: encode(picture(30, 40)),
    "PNG": lambda: encode(picture(30, 40), "PNG"),
    "RGB": lambda: encode(picture(30, 40), progressive=True, keep_rgb=True),
    "no end marker": lambda: SOUND[:-2],
    "junk between scans": lambda: before_last_scan(progressive.segment(0xFE, b"") + b"junk"),
    "a second frame": lambda: before_last_scan(progressive.segment(0xC2, bytes(9))),
    "a coefficient missing": lambda: grey(DC, ((0,), 1, 62, 0, 0)),
    "a bit missing": lambda: grey(DC, ((0,), 1, 63, 0, 1)),
    "a bit skipped": lambda: grey(DC, ((0,), 1, 63, 0, 2), ((0,), 1, 63, 1, 0)),
    "two bits at once": lambda: grey(DC, ((0,), 1, 63, 0, 2), ((0,), 1, 63, 2, 0)),
    "a scan twice": lambda: grey(DC, AC, AC),
    "AC before DC": lambda: grey(AC, DC),
    "DC with AC": lambda: grey(((0,), 0, 63, 0, 0)),
    "too many scans": lambda: grey(
        ((0,), 0, 0, 0, 1), ((0,), 0, 0, 1, 0), *(((0,), k, k, 0, 0) for k in range(1, 64))
    ),
    "too many bytes": lambda: SOUND + bytes(layout.MAX_FILE_BYTES),
    "too many pixels": lambda: encode(np.zeros((4097, 4096), np.uint8), progressive=True),
}


@pytest.mark.parametrize("kind", OTHERS)
def test_other_files_are_not_taken(kind):
    assert not is_taken(OTHERS[kind]())


@pytest.mark.parametrize("budget", [1, 1 << 20, 1 << 30])
def test_what_is_in_use_at_one_time_fits_the_arena_and_does_not_overlap(budget):
    images = opened(progressive.every_kind())
    rows = np.arange(0, len(images.shapes), 2)
    regions = np.column_stack([np.zeros_like(images.shapes[:, :2]), images.shapes[:, :2]])
    records = np.empty(len(rows), baseline.IMAGE)
    baseline.describe(
        images.headers, images.files.offsets, rows, regions, images.shapes[:, 2].copy(), 0, records
    )
    scripts, all_scans, totals = layout.describe(images.headers, images.files.data, rows, records)

    def assert_apart(spans, start, end):
        edges = [start, *itertools.chain(*sorted((at, at + size) for at, size in spans)), end]
        assert edges == sorted(edges)

    while len(records):
        count, places = layout.place(records, totals, budget)
        assert count == 1 or places.end <= budget
        scans = all_scans[totals[0]["scans"] : totals[count]["scans"]]
        rounds = layout.bind(records[:count], scripts[:count], scans, totals, places, 0)
        kept = [(scan["bits"], scan["end"] - scan["scan"] + 32) for scan in scans]
        kept += [(scan["segment_ends"], 4 * scan["segments"]) for scan in scans]
        kept += [(scan["blocks"], 4 * scan["block_count"]) for scan in scans if scan["huffman"].any()]
        kept += [(table, baseline.TABLE_BYTES // 4) for table in scans["tables"][scans["huffman"] > 0]]
        assert_apart(kept, places.kept, places.verdicts)
        refined = scans[(scans["first"] > 0) & (scans["shift"] > 0)]
        spent = [(scan["histories"], 8 * scan["block_count"]) for scan in refined]
        spent += [(scan["file"] + scan["scan"], scan["end"] - scan["scan"]) for scan in scans]
        assert_apart(spent, places.scratch, places.end - baseline.FILE_PADDING)
        assert [0, *rounds[:, 1]] == [*rounds[:, 0], count]
        for first, stop in rounds[:, :2]:
            drawn = [(image["pixels"], 4 * image["rows"] * image["columns"]) for image in records[first:stop]]
            drawn += [
                (image["planes"], 64 * image["mcus"] * image["mcu_blocks"]) for image in records[first:stop]
            ]
            assert_apart(drawn, places.scratch, places.end)
        records, scripts, totals = records[count:], scripts[count:], totals[count:]
