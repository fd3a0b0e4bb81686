"""By default a folder lists the kind of file that the pipeline decodes."""

import ast
import re

import numpy as np
import pytest

from raydali import DistributedIterator, data, fn, pipeline_def
from raydali.cli.recipes import dataset_at
from raydali.engine.program import Program
from raydali.errors import DatasetError, SampleError, StateError
from raydali.graph.graph import Graph
from support import containers
from support.folders import listing, tree
from support.images import encode

MIXED = "a/1.jpg a/2.gif a/3.wav b/4.mp3 b/5.mp4 b/6.npy b/7.txt"


def sound(files):
    return fn.decoders.audio(files)[0]


def listed(root, *decoders):
    """The suffixes of the files that a reader gives to these."""
    files, _ = fn.readers.file(file_root=root)
    names = Program.open(Graph.leading_to([decode(files) for decode in decoders])).sources[files.source].names
    return " ".join(names[number][-3:] for number in range(len(names)))


@pytest.mark.parametrize(
    ("decoders", "suffixes"),
    [
        ([fn.decoders.image], "jpg gif"),
        ([fn.decoders.image_random_crop, fn.peek_image_shape], "jpg gif"),
        ([fn.decoders.mask], "jpg gif"),
        ([sound], "wav mp3"),
        ([lambda files: sound(fn.copy(files))], "wav mp3"),
        ([fn.decoders.video], "mp4"),
        ([sound, fn.decoders.video], "mp4"),
        ([fn.decoders.numpy], "npy"),
        ([fn.copy], "jpg gif wav"),
        ([sound, fn.decoders.image], "jpg gif wav"),
        ([lambda files: sound(fn.python_function(files, function=np.copy))], "jpg gif wav"),
    ],
)
def test_the_decoders_choose_the_files(tmp_path, decoders, suffixes):
    assert listed(tree(tmp_path, *MIXED.split()), *decoders) == suffixes


def test_each_reader_goes_by_its_own_decoder(tmp_path):
    tree(tmp_path, "1.jpg", "1.mp3")
    images, sounds = (fn.readers.file(file_root=tmp_path)[0] for _ in range(2))
    sources = Program.open(Graph.leading_to([fn.decoders.image(images), sound(sounds)])).sources
    assert [source.names[0] for source in sources.values()] == ["1.jpg", "1.mp3"]


def test_where_there_are_no_sounds_videos_give_their_tracks(tmp_path):
    assert listed(tree(tmp_path, "a/1.jpg", "a/1.mp4"), sound) == "mp4"


@pytest.mark.parametrize(
    ("kept", "strays"),
    [
        ("a/1.wav b/2.jpg", "a/0.mp3 b/3.m4a b/4.mp4"),
        ("a/1.mp3 b/2.wav", "a/0.mp4"),
        ("1.mp3 2.wav", "0.mp4"),
        ("a/1.mp4", "a/1.txt"),
    ],
)
def test_without_a_decoder_images_come_first_and_then_sounds(tmp_path, kept, strays):
    tree(tmp_path, *kept.split(), *strays.split())
    assert [name for name, _ in listing(tmp_path)] == kept.split()
    assert [sample["name"] for sample in data.folder(tmp_path)] == kept.split()


def test_a_cover_that_is_filtered_out_does_not_choose(tmp_path):
    assert listing(tree(tmp_path, "cover.jpg", "a/1.mp3"), dir_filters="*") == [("a/1.mp3", 0)]


@pytest.mark.parametrize(
    ("names", "kind"),
    [("1.mp3 2.mp3 cover.jpg", "sounds"), ("1.jpg 1.mp4", "videos"), ("1.jpg 2.jpg 3.mp3", "images")],
)
def test_the_commands_go_by_the_commonest_kind(tmp_path, names, kind):
    assert str(dataset_at(str(tree(tmp_path, *names.split()))).reader.media) == kind


def test_errors_about_the_kind_name_the_filters(tmp_path):
    tree(tmp_path, "cover.jpg")
    with pytest.raises(DatasetError, match=r"`file_filters` for sounds or videos.*cover\.jpg"):
        listed(tmp_path, sound)

    @pipeline_def(batch_size=1)
    def sounds():
        return sound(fn.readers.dataset(source=data.folder(tmp_path), fields="image"))

    with pytest.raises(SampleError, match=r"cover\.jpg.*decodes sounds, not images.*`file_filters`"):
        sounds().run()


@pytest.mark.parametrize(
    ("stray", "length", "digest", "rest"),
    [
        ("b/x.mp3", 4, "cccaf460b40c55ba2bc00a2a3e908a7f", [1, 2, 0]),
        ("b/x.wav", 5, "8291d3604824a5c718a559448a1ac73a", [1, 2, 4, 0]),
    ],
)
def test_states_of_version_1_resume(tmp_path, stray, length, digest, rest):
    """The digests and the levels are those of release 0.1.0, which listed WAV files."""
    for level, name in enumerate(["a/0.png", "a/1.png", "b/2.png", "b/3.png", stray]):
        containers.write(tmp_path / name, encode(np.full((1, 1, 3), level, np.uint8), "PNG"))

    def resumed(**arguments):
        def define():
            return fn.decoders.image(fn.readers.file(file_root=tmp_path, random_shuffle=True, **arguments)[0])

        fingerprint = {"length": length, "shuffle": True, "weights": None, "names": digest}
        with DistributedIterator(pipeline_def(define)(batch_size=1), ["image"], actors=0) as batches:
            batches.load_state_dict(
                {"version": 1, "seed": 7, "epoch": 0, "delivered": 1, "fingerprint": fingerprint}
            )
            return [int(batch["image"].max()) for batch in batches]

    arguments = {}
    if stray.endswith(".wav"):
        with pytest.raises(StateError) as refusal:
            resumed()
        arguments["file_filters"] = ast.literal_eval(
            re.search(r"file_filters=(\[.*?\])", str(refusal.value))[1]
        )
    assert resumed(**arguments) == rest
