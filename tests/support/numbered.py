"""A dataset of any size that costs next to nothing, for tests of order and iteration."""

from pathlib import Path

from raydali import DistributedIterator, fn, pipeline_def

NAMES = ["number", "noise"]
_FOLDER = Path(__file__).parent


@pipeline_def(num_threads=1)
def numbered(count, shuffle=True, gpu=False, **reader):
    """Each sample's own index, of shape (), and two random numbers."""
    _, labels = fn.readers.file(
        files=["__init__.py"] * count, file_root=_FOLDER, random_shuffle=shuffle, **reader
    )
    outputs = fn.reshape(labels, shape=[]), fn.random.uniform(range=(0, 1), shape=[2])
    return tuple(output.gpu() if gpu else output for output in outputs)


def iterate(count, batch_size, kind=DistributedIterator, **options):
    """An iterator over `numbered` that runs in this process."""
    return kind(numbered(count, batch_size=batch_size), NAMES, **{"actors": 0, **options})


def numbers(batches):
    """The samples that a loop delivers, in order."""
    return [number for batch in batches for number in batch["number"].tolist()]
