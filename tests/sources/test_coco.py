"""COCO files as converters write them, and images with an EXIF orientation."""

import io
import json

import numpy as np
import pytest
from PIL import Image, ImageOps

from raydali import SampleError, fn
from raydali.errors import DatasetError
from support.formats import open_program, pairs, read, read_program

BOX, WIDTH, HEIGHT = [40, 8, 16, 8], 64, 32
FORMS = {"JPEG": {"quality": 100}, "PNG": {}, "WEBP": {"lossless": True}, "TIFF": {}}


def save(root, images, annotations, categories=({"id": 1},)):
    document = {"images": images, "annotations": annotations, "categories": categories}
    (root / "a.json").write_text(json.dumps(document))
    return lambda **arguments: fn.readers.coco(file_root=root, annotations_file=root / "a.json", **arguments)


def plain(root, annotations, ids=(1, 2), **more):
    for name in "ab":
        (root / name).write_text(name)
    images = [
        {"id": key, "file_name": name, "width": "8.0", "height": 8}
        for key, name in zip(ids, "ab", strict=True)
    ]
    return save(
        root, images, [{"category_id": 1, "image_id": ids[0], **item} for item in annotations], **more
    )


def lists(samples):
    return [sample.tolist() for sample in samples]


@pytest.mark.parametrize("ids", [("é", "frame"), ("11_0", "1_10"), (str(2**70), "x")])
def test_ids_that_are_text(tmp_path, ids):
    reader = plain(
        tmp_path, [{"bbox": BOX, "category_id": "dog"}], ids, categories=[{"id": "cat"}, {"id": "dog"}]
    )
    files, boxes, labels, found = read(lambda: reader(image_ids=True))
    rows = zip(pairs([files]), lists(boxes), lists(labels), pairs([found]), strict=True)
    assert sorted(rows) == [(b"a", [BOX], [2], ids[0].encode()), (b"b", [], [], ids[1].encode())]
    with pytest.raises(DatasetError, match="avoid_class_remapping"):
        open_program(lambda: reader(avoid_class_remapping=True))


def test_numbers_as_text(tmp_path):
    flags = ["0", "false", " False", 0, None, "1", "True", 1, True]
    items = [{"image_id": 10, "bbox": [str(n), 0, 1, 1], "iscrowd": flag} for n, flag in enumerate(flags)]
    reader = plain(tmp_path, items, ("10", "9"))
    _, boxes, _, ids = read(lambda: reader(include_iscrowd=False, image_ids=True))
    assert (lists(ids), boxes[1][:, 0].tolist()) == ([[9], [10]], [0, 1, 2, 3, 4])
    with pytest.raises(DatasetError, match="iscrowd 'maybe'"):
        open_program(plain(tmp_path, [{"bbox": BOX, "iscrowd": "maybe"}]))


def test_annotations_without_a_box_or_an_image(tmp_path):
    items = [
        *({}, {"bbox": None}, {"bbox": [], "segmentation": []}),
        {"image_id": 3, "bbox": BOX, "category_id": 99},
        {"segmentation": [[1, 2, 5, 2, 3, 7]]},
        {"segmentation": [1, 2, 5, 2, 3, 6]},
        {"segmentation": {"size": [8, 8], "counts": [10, 3, 6, 4, 41]}},
        {"segmentation": {"size": [8, 8], "counts": [7, 2, 55]}},
    ]
    reader = plain(tmp_path, items)
    _, boxes, _, polygons, _ = read(lambda: reader(polygon_masks=True))
    assert lists(boxes) == [[[1, 2, 4, 5], [1, 2, 4, 4], [1, 2, 2, 5], [0, 0, 2, 8]], []]
    assert polygons[0].tolist() == [[0, 0, 3], [1, 3, 6]]
    with pytest.raises(DatasetError, match="none of its annotations"):
        open_program(plain(tmp_path, items[:4]))
    with pytest.raises(DatasetError, match="category_id 99 is not listed"):
        open_program(plain(tmp_path, [{"bbox": BOX, "category_id": 99}]))


def photographed(root, orientations, frame, form="JPEG", has_sizes=True):
    """Images of a white bar, annotated in this frame."""
    images, annotations = [], []
    for key, orientation in enumerate(orientations):
        image, exif = Image.new("L", (WIDTH, HEIGHT)), Image.Exif()
        image.paste(255, (40, 8, 56, 16))
        exif[0x0112] = orientation
        image.save(root / str(key), form, exif=exif, **FORMS[form])
        if frame == "upright":
            image.getexif()[0x0112] = orientation
            image = ImageOps.exif_transpose(image)
        left, top, right, bottom = image.getbbox()
        sizes = {"width": image.width, "height": image.height} if has_sizes else {}
        images.append({"id": key, "file_name": str(key), **sizes})
        outline = [left, top, right, top, right, bottom, left, bottom]
        box = [left, top, right - left, bottom - top]
        annotations.append({"image_id": key, "category_id": 1, "bbox": box, "segmentation": [outline]})
    return save(root, images, annotations)


def decoded(reader, indices=None, upright=True, **arguments):
    def define():
        files, *rest = reader(**arguments)
        return fn.decoders.image(files, adjust_orientation=upright), *rest

    images, *rest = read(define, indices)
    return [image[..., 0] > 127 for image in images], *rest


def bounds(bar):
    return list(Image.fromarray(bar).getbbox())


@pytest.mark.parametrize("upright", [True, False])
@pytest.mark.parametrize("frame", ["stored", "upright"])
@pytest.mark.parametrize("form", FORMS)
def test_boxes_and_vertices_fit_the_pixels(tmp_path, form, frame, upright):
    reader = photographed(tmp_path, range(1, 9), frame, form)
    for ltrb in (False, True):
        for ratio in (False, True):
            bars, boxes, _, _, vertices = decoded(
                reader, None, upright, ltrb=ltrb, ratio=ratio, polygon_masks=True
            )
            for bar, (box,), points in zip(bars, boxes, vertices, strict=True):
                scale = np.tile(bar.shape[::-1], 2) if ratio else 1
                corners = box if ltrb else np.append(box[:2], box[:2] + box[2:])
                assert (corners * scale).tolist() == bounds(bar)
                assert (np.append(points.min(axis=0), points.max(axis=0)) * scale).tolist() == bounds(bar)


@pytest.mark.filterwarnings("ignore:__array__ implementation")
@pytest.mark.parametrize("upright", [True, False])
@pytest.mark.parametrize("frame", ["stored", "upright"])
def test_masks_fit_the_pixels(tmp_path, frame, upright):
    pytest.importorskip("pycocotools")
    bars, _, _, masks = decoded(
        photographed(tmp_path, range(1, 9), frame), None, upright, pixelwise_masks=True
    )
    for bar, mask in zip(bars, masks, strict=True):
        np.testing.assert_array_equal(mask[..., 0], bar)


@pytest.mark.parametrize("frame", ["stored", "upright"])
def test_other_images_show_the_frame_of_one_that_is_upside_down(tmp_path, frame):
    reader = photographed(tmp_path, [3, 1, 6], frame)
    (tmp_path / "1").unlink()
    (bar,), ((box,),), _ = decoded(reader, [0], ltrb=True)
    assert box.tolist() == bounds(bar)


@pytest.mark.parametrize(("orientation", "has_sizes"), [(3, True), (6, False)])
@pytest.mark.parametrize("frame", ["stored", "upright"])
def test_a_frame_that_nothing_shows_must_be_named(tmp_path, frame, orientation, has_sizes):
    reader = photographed(tmp_path, [orientation], frame, has_sizes=has_sizes)
    with pytest.raises(SampleError, match=r"EXIF orientation.*annotation_frame"):
        decoded(reader)
    for upright in (True, False):
        (bar,), ((box,),), _ = decoded(reader, None, upright, ltrb=True, annotation_frame=frame)
        assert box.tolist() == bounds(bar)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("form", FORMS)
def test_damaged_images_are_left_to_the_decoder(tmp_path, form):
    program = open_program(lambda: photographed(tmp_path, [6], "stored", form)(annotation_frame="stored"))
    sound, rng = np.fromfile(tmp_path / "0", np.uint8), np.random.default_rng(0)
    for _ in range(300):
        damaged = sound.copy()
        damaged[rng.integers(min(len(sound), 200), size=2)] = rng.integers(256, size=2)
        damaged.tofile(tmp_path / "0")
        assert pairs(read_program(program)[:1]) == [damaged.tobytes()]


@pytest.mark.parametrize("orientations", [[3], range(1, 9)])
@pytest.mark.parametrize("frame", ["stored", "upright"])
def test_annotations_stay_as_written_for_the_users_own_decoder(tmp_path, frame, orientations):
    reader = photographed(tmp_path, orientations, frame)

    def decode(data):
        image = Image.open(io.BytesIO(data.tobytes()))
        return np.array((ImageOps.exif_transpose(image) if frame == "upright" else image).convert("L"))

    def define():
        files, boxes, _ = reader(ltrb=True)
        return fn.python_function(files, function=decode), boxes

    for image, (box,) in zip(*read(define), strict=True):
        assert box.tolist() == bounds(image > 127)
