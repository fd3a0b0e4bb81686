"""COCO's preprocessed annotations are DALI's files, byte for byte."""

import json

import numpy as np
import pytest

from raydali.errors import ArgumentError, DatasetError
from support.running import assert_same, run, run_dali

OUTLINES = [[[1, 2, 4, 2, 4, 6], [0, 0, 1, 0, 1, 1, 0, 1]], [[2, 2, 7, 2, 7, 7]]]
OUTLINES += [{"counts": [10, 5, 165], "size": [9, 20]}]


@pytest.fixture
def coco(tmp_path):
    images = [{"id": id, "file_name": f"{id}.jpg", "width": 20, "height": 9} for id in (7, 3, 9)]
    objects = [
        {"image_id": image, "category_id": category, "bbox": [1, 2, 3 + at, 4], "segmentation": OUTLINES[at]}
        for at, (image, category) in enumerate([(7, 2), (3, 5), (3, 2)])
    ]
    document = {"images": images, "annotations": objects, "categories": [{"id": 5}, {"id": 2}]}
    (tmp_path / "all.json").write_text(json.dumps(document))
    for image in images:
        (tmp_path / image["file_name"]).write_text(image["file_name"])

    def reader(save=None, load=None, **arguments):
        if load is None:
            (tmp_path / save).mkdir()
            arguments |= {
                "annotations_file": str(tmp_path / "all.json"),
                "save_preprocessed_annotations": True,
            }
            arguments["save_preprocessed_annotations_dir"] = str(tmp_path / save)
        else:
            arguments["preprocessed_annotations"] = str(tmp_path / load)
        return lambda dali: tuple(dali.fn.readers.coco(file_root=str(tmp_path), **arguments))

    return reader


@pytest.mark.parametrize(
    ("outputs", "form"),
    [
        ({}, {"ltrb": True, "skip_empty": True, "avoid_class_remapping": True}),
        ({"polygon_masks": True, "image_ids": True}, {"ratio": True, "images": ["9.jpg", "7.jpg", "3.jpg"]}),
        ({"pixelwise_masks": True}, {}),
        ({"pixelwise_masks": True}, {"images": ["7.jpg"]}),
    ],
)
def test_either_library_reads_what_the_other_saved(coco, tmp_path, outputs, form):
    expected = run(coco(save="ours", **outputs, **form), 3)
    run_dali(coco(save="theirs", **outputs, **form), 3)
    ours, theirs = (
        {f.name: f.read_bytes() for f in (tmp_path / own).iterdir()} for own in ("ours", "theirs")
    )
    assert {name: content for name, content in ours.items() if content != bytes(4)} == theirs
    assert_same(run_dali(coco(load="ours", **outputs), 3), run_dali(coco(load="theirs", **outputs), 3))
    assert_same(run(coco(load="theirs", **outputs), 3), expected)


def test_what_was_not_saved_or_cannot_change_is_refused(coco):
    run(coco(save="saved"), 1)
    with pytest.raises(DatasetError, match=r"original_ids\.dat"):
        run(coco(load="saved", image_ids=True), 1)
    with pytest.raises(ArgumentError, match="`ltrb` cannot change"):
        run(coco(load="saved", ltrb=True), 1)


def test_damaged_files_are_refused(coco, tmp_path):
    run(coco(save="saved", pixelwise_masks=True), 1)
    for name in ("boxes", "counts", "filenames", "labels", "masks_rles", "polygon_data", "mask_count"):
        sound = (file := tmp_path / "saved" / f"{name}.dat").read_bytes()
        damages = [sound[:-8]]
        if name in ("counts", "masks_rles", "polygon_data", "mask_count"):
            damages.append(sound[:4] + np.full(len(sound) - 4, 0x7F, np.uint8).tobytes())
        for damaged in damages:
            file.write_bytes(damaged)
            with pytest.raises(DatasetError, match="are damaged"):
                run(coco(load="saved", pixelwise_masks=True), 1)
        file.write_bytes(sound)
