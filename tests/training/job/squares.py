"""A pipeline and a function that exist only in this job's files."""

import numpy as np
import ray

from raydali import fn, pipeline_def


def square(sample):
    node = bytes.fromhex(ray.get_runtime_context().get_node_id())
    return np.int64(sample.idx_in_epoch**2), np.frombuffer(node, np.uint8)


@pipeline_def(batch_size=2)
def squares():
    return tuple(fn.external_source(square, num_outputs=2, batch=False))
