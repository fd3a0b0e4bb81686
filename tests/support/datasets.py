"""Small datasets of `raydali.data`, and what a loop over one delivers."""

import json

import pyarrow as pa
import pyarrow.parquet as pq

from raydali import DistributedIterator, data, fn, pipeline_def
from support import containers as c


def rows(prefix, count, classes="abc"):
    """Samples as a plain list. Each one's bytes say which it is."""
    return [
        {
            "image": f"{prefix}{n}".encode() + b"\xff" * (n % 5),
            "class": classes[n * len(classes) // count],
            "score": n * 7 % 10,
            "caption": f"{prefix} \u2116{n}",
        }
        for n in range(count)
    ]


def _labels(samples):
    names = sorted({sample["class"] for sample in samples})
    return names, [names.index(sample["class"]) for sample in samples]


def as_folder(root, samples):
    for n, sample in enumerate(samples):
        c.write(root / sample["class"] / f"{n:04}.jpg", sample["image"])
    more = {name: [sample[name] for sample in samples] for name in ("score", "caption")}
    return data.folder(root).with_fields(**more)


def as_parquet(root, samples, per_file=16):
    """With class names, as Hugging Face writes them."""
    names, labels = _labels(samples)
    features = {"info": {"features": {"label": {"_type": "ClassLabel", "names": names}}}}
    table = pa.Table.from_pylist(samples).drop_columns("class").append_column("label", pa.array(labels))
    table = table.replace_schema_metadata({"huggingface": json.dumps(features)})
    root.mkdir(parents=True, exist_ok=True)
    for first in range(0, len(samples), per_file):
        pq.write_table(table.slice(first, per_file), root / f"part-{first:04}.parquet", row_group_size=5)
    return data.parquet(root)


def as_tar(root, samples):
    members = []
    for n, (sample, label) in enumerate(zip(samples, _labels(samples)[1], strict=True)):
        members += [(f"{n}.jpg", sample["image"]), (f"{n}.cls", b"%d\n" % label)]
        members += [(f"{n}.txt", sample["caption"].encode())]
        members += [(f"{n}.json", json.dumps({"score": sample["score"]}, indent=1).encode())]
    c.write(root / "part.tar", c.tar_bytes(members))
    return data.webdataset(root).rename(jpg="image", cls="label", txt="caption", **{"json.score": "score"})


class Loop(DistributedIterator):
    """Delivers the dataset's fields as lists of the values that `ds[i]` gives."""

    def __init__(self, dataset, fields, batch_size, reader=(), **options):
        define = pipeline_def(lambda: fn.readers.dataset(source=dataset, fields=fields, **dict(reader)))
        pipeline = define(batch_size=batch_size, num_threads=1)
        super().__init__(pipeline, fields, **{"actors": 0, "sample_info": True, **options})

    def _assemble(self, parts):
        return {name: _listed(batch) for name, batch in parts[0].items()}


def _listed(batch):
    if batch.is_text:
        return batch.texts()
    return [it.tobytes() if it.dtype == "uint8" else it.tolist() for it in batch.samples()]


def epoch(dataset, field, batch_size=8, on_error="raise", **reader):
    """One field of the valid rows of a first epoch."""
    with Loop(dataset, [field], batch_size, reader, on_error=on_error) as batches:
        return [
            v for batch in batches for v, valid in zip(batch[field], batch["valid"], strict=True) if valid
        ]
