"""Writes MDS. Its uncompressed shards are byte for byte those of mosaicml-streaming 0.13."""

import json
import struct

import numpy as np
import pyarrow as pa

CODECS = {"br": "brotli", "bz2": "bz2", "gz": "gzip", "snappy": "snappy", "zstd": "zstd"}


def encoded(encoding, value):
    if isinstance(value, bytes):
        return value
    if encoding == "json":
        return json.dumps(value).encode()
    if encoding.startswith("str"):
        return str(value).encode()
    if encoding == "pil":
        return struct.pack("<III", *value.size, len(value.mode)) + value.mode.encode() + value.tobytes()
    if not encoding.startswith("ndarray"):
        return np.array(value, "int64" if encoding == "int" else encoding).tobytes()
    header = b"" if ":" in encoding else bytes([8 * value.itemsize + "uif".index(value.dtype.kind)])
    if encoding.count(":") < 2:
        shape = np.array(value.shape, np.min_scalar_type(max(value.shape)))
        header += bytes([4 * value.ndim + shape.itemsize.bit_length() - 1]) + shape.tobytes()
    return header + value.tobytes()


def size_of(encoding):
    if encoding.count(":") == 2:
        _, dtype, shape = encoding.split(":")
        return int(np.prod([int(axis) for axis in shape.split(",")])) * np.dtype(dtype).itemsize
    is_number = encoding.startswith(("int", "uint", "float"))
    return len(encoded(encoding, 0)) if is_number else None


def write_mds(folder, columns, samples, per_shard=10, compression=None):
    """`columns` maps names to encodings, and each sample names to values. Bytes are stored as they are."""
    folder.mkdir(parents=True, exist_ok=True)
    names = sorted(columns)
    described = {
        "column_encodings": [columns[name] for name in names],
        "column_names": names,
        "column_sizes": [size_of(columns[name]) for name in names],
        "compression": compression,
        "format": "mds",
        "hashes": [],
        "size_limit": None,
        "version": 2,
    }

    def record(sample):
        values = {name: encoded(columns[name], sample[name]) for name in names}
        sizes = [len(values[name]) for name in names if size_of(columns[name]) is None]
        return b"".join([np.array(sizes, "<u4").tobytes(), *values.values()])

    shards = []
    for number, first in enumerate(range(0, len(samples), per_shard)):
        records = [record(sample) for sample in samples[first : first + per_shard]]
        description = json.dumps(described).encode()
        offsets = np.cumsum([4 * (len(records) + 2) + len(description), *map(len, records)])
        content = b"".join([np.array([len(records), *offsets], "<u4").tobytes(), description, *records])
        name = f"shard.{number:05}.mds"
        entry = {"raw_data": {"basename": name, "bytes": len(content), "hashes": {}}, "zip_data": None}
        if compression:
            extension = compression.partition(":")[0]
            name, content = f"{name}.{extension}", compressed(content, CODECS[extension])
            entry["zip_data"] = {"basename": name, "bytes": len(content), "hashes": {}}
        (folder / name).write_bytes(content)
        shards.append({**described, **entry, "samples": len(records)})
    (folder / "index.json").write_text(json.dumps({"shards": shards, "version": 2}, sort_keys=True))
    return folder


def compressed(content, codec):
    if codec == "snappy":
        return pa.compress(content, codec, asbytes=True)
    sink = pa.BufferOutputStream()
    with pa.CompressedOutputStream(sink, codec) as stream:
        stream.write(content)
    return sink.getvalue().to_pybytes()
