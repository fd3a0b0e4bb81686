"""DALI's tutorials as printed, but for the import, and our own examples of them."""

import sys
import types

import numpy as np
import pytest
import torch

from raydali.cuda.device import gpu_count
from support import images
from support.tutorials import code_in, example, run_blocks


@pytest.fixture
def tutorial(real_data):
    return lambda name: code_in(real_data(f"../tutorials/{name}.txt"))


@pytest.fixture
def one_torch_thread():
    """Torch's spinning threads would otherwise crowd out the loader, for matrices too small to gain."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def test_pytorch_tutorial(tutorial, tmp_path, monkeypatch, capsys):
    field, write_lmdb = example("write_mnist_lmdb").field, example("write_mnist_lmdb").write_lmdb
    datums = [
        field(4, images.encode(images.picture(60, 80, n))) + field(5, n) + field(7, 1) for n in range(40)
    ]
    write_lmdb(tmp_path / "db" / "lmdb", datums)
    monkeypatch.setenv("DALI_EXTRA_PATH", str(tmp_path))
    names = run_blocks(tutorial("pytorch"))
    names["dali_iter"].close()
    assert capsys.readouterr().out == "OK\n"
    assert (names["image"].shape, names["image"].dtype) == ((128, 3, 227, 227), torch.float32)
    assert (names["label"].shape, names["label"].dtype) == ((128, 1), torch.int32)
    assert (names["image"].is_cuda, names["label"].is_cuda) == (gpu_count() > 0, False)
    assert sorted(n for part in names["data"] for n in part["label"][:5, 0].tolist()) == list(range(40))


@pytest.mark.usefixtures("one_torch_thread")
def test_torchdata_tutorial_reaches_97_percent(tutorial, mnist_root, monkeypatch):
    monkeypatch.setenv("DALI_EXTRA_PATH", str(mnist_root))
    torch.manual_seed(0)
    names = run_blocks(
        [block if gpu_count() else block.replace(".cuda()", "") for block in tutorial("torchdata")]
    )
    print("Accuracy:", names["correct"] / names["total"])
    assert (names["epoch"], names["total"]) == (4, 10_048)
    assert (names["images"].shape, names["images"].dtype) == ((64, 1, 28, 28), torch.float32)
    assert names["correct"] / names["total"] >= 0.97


def test_jax_augmentations_tutorial(tutorial, tmp_path, monkeypatch):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    images.write_class_folders(tmp_path / "data" / "images", count=10, classes=2)
    (tmp_path / "notebook").mkdir()
    monkeypatch.chdir(tmp_path / "notebook")
    names = run_blocks(tutorial("jax-augmentations"))
    assert len(pyplot.get_fignums()) == 4
    pyplot.close("all")
    plain = np.asarray(names["baseline_batch"]["images"])
    assert (plain.shape, plain.dtype) == ((4, 300, 300, 3), np.uint8)
    np.testing.assert_array_equal(names["batch"]["horz"], plain[:2, :, ::-1])
    np.testing.assert_array_equal(names["batch"]["vert"], plain[:2, ::-1])
    np.testing.assert_array_equal(names["images"].as_cpu().as_array(), plain)
    for flipped, image in zip(names["flipped_images"].as_cpu(), plain, strict=True):
        assert np.array_equal(flipped, image) or np.array_equal(flipped, image[:, ::-1])


def test_paxml_tutorials_input(tutorial, mnist_root, monkeypatch):
    """Praxis cannot be installed beside today's JAX, so its base class is faked. See test_paxml.py."""

    class BaseInput:
        is_training, batch_size = False, 4000

        def __init__(self):
            self.__post_init__()

        def __post_init__(self):
            pass

        def reset(self):
            pass

    praxis = types.SimpleNamespace(base_input=types.SimpleNamespace(BaseInput=BaseInput))
    monkeypatch.setitem(sys.modules, "praxis", praxis)
    monkeypatch.setenv("DALI_EXTRA_PATH", str(mnist_root))
    blocks = tutorial("paxml")
    source = run_blocks(blocks[: 1 + next(n for n, b in enumerate(blocks) if b.startswith("class "))])
    digits = source["MnistDaliInput"]()
    batches = [digits.get_next() for _ in range(4)]
    digits.reset()
    batches.append(digits.get_next())
    assert (batches[0]["inputs"].shape, batches[0]["inputs"].dtype) == ((4000, 28, 28, 1), np.float32)
    assert float(batches[0]["inputs"].max()) == 1
    starts = [batch["labels"][:4].tolist() for batch in batches]
    assert starts[0] == starts[3] == starts[4] == [7, 2, 1, 0] != starts[1]


def test_real_dali_reads_the_mnist_that_we_write(real_data, mnist_root):
    from support.running import run_dali

    def define(dali):
        encoded, labels = dali.fn.readers.caffe2(path=str(mnist_root / "db" / "MNIST" / "testing"))
        return dali.fn.decoders.image(encoded, output_type=dali.types.GRAY), labels

    read_idx = example("write_mnist_lmdb").read_idx
    pixels, labels = run_dali(define, 200)
    assert np.array_equal(np.ravel(labels), read_idx(real_data("mnist"), "t10k-labels-idx1-ubyte")[:200])
    original = read_idx(real_data("mnist"), "t10k-images-idx3-ubyte")[:200, :, :, None]
    assert np.abs(np.array(pixels, int) - original).mean() < 2


def test_pytorch_example(image_folder):
    assert example("pytorch_shards").main(image_folder, gpus=5, batch_size=3) == [4, 5, 5, 5, 5]


def test_jax_example(image_folder):
    batch = {
        name: np.asarray(array) for name, array in example("jax_augmentations").main(image_folder).items()
    }
    changed = batch["solarized"] != batch["original"]
    np.testing.assert_allclose(changed.mean(axis=(1, 2, 3)), batch["share"], atol=1e-4)
    assert changed.any()


@pytest.mark.usefixtures("one_torch_thread")
def test_torchdata_example(real_data, tmp_path):
    example("write_mnist_lmdb").write_mnist(real_data("mnist"), tmp_path, limit=1500)
    assert example("torchdata_mnist").main(tmp_path) > 0.8


@pytest.mark.usefixtures("one_torch_thread")
@pytest.mark.parametrize("stop", [8, 12], ids=["in mid-epoch", "at an epoch's end"])
def test_lightning_example_resumes_at_the_same_sample(image_folder, tmp_path, stop):
    lightning = pytest.importorskip("lightning")

    class Recorder(lightning.Callback):
        def __init__(self):
            self.seen = []

        def on_train_batch_start(self, trainer, module, batch, number):
            self.seen.append(batch["images"].cpu())

    def train(folder, steps, recorder):
        options = {"every": 4, "batch_size": 4, "actors": 0, "callbacks": [recorder]}
        return example("lightning_resume").main(image_folder, tmp_path / folder, steps, **options)

    straight, interrupted = Recorder(), Recorder()
    expected = train("straight", 20, straight)
    train("interrupted", stop, interrupted)
    resumed = train("interrupted", 20, interrupted)
    assert torch.equal(torch.stack(interrupted.seen), torch.stack(straight.seen))
    torch.testing.assert_close(resumed.state_dict(), expected.state_dict())


def test_jax_datasets_example(real_data):
    example("write_mnist_lmdb")
    assert example("jax_datasets").main(real_data("mnist"), limit=4000, actors=0) > 0.8
