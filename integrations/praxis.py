"""raydali as an input of Praxis and Paxml."""

import dataclasses
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from praxis import base_input, py_utils  # type: ignore[import-not-found, unused-ignore]

from raydali.batch import Array
from raydali.errors import ArgumentError
from raydali.integrations.jax_arrays import to_jax, within_reach
from raydali.loading.iterator import DistributedIterator
from raydali.pipeline import Pipeline

__all__ = ["PipelineInput"]


class PipelineInput(base_input.BaseInput):  # type: ignore[misc]
    """Feeds each host its share of a pipeline, and keeps its place in Paxml's checkpoints.

    It runs epoch after epoch, or for one epoch under `reset_for_eval`. Training leaves out a last batch that
    is not full. Evaluation pads it, and adds "eval_sample_weights", which is 0 for the padding.

    Attributes:
        pipeline: Returns the pipeline when it is called with `batch_size`, as a `pipeline_def` function does.
        pipeline_arguments: Further arguments of that call.
        output_map: A name for each of the pipeline's outputs, unless it returns a dict.
        options: Further arguments of `DistributedIterator`, such as `actors`.
    """

    pipeline: Callable[..., Pipeline] | None = None
    pipeline_arguments: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    output_map: Sequence[str] = ()
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.pipeline):
            raise ArgumentError(
                "`pipeline` must be a function that takes `batch_size` and returns a Pipeline."
            )
        options = {"last_batch": "drop" if self.is_training else "pad", **self.options}
        self._batches = DistributedIterator(
            self.pipeline(batch_size=self.batch_size, **self.pipeline_arguments),
            self.output_map,
            rank=self.infeed_host_index,
            world_size=self.num_infeed_hosts,
            seed=self.input_random_seed or 0,
            sample_info=not self.is_training,
            **options,
        )
        self._epoch = iter(self._batches)

    def get_next(self) -> Any:
        batch = next(self._epoch, None)
        if batch is None:
            if self.reset_for_eval:
                raise StopIteration
            self._epoch = iter(self._batches)
            batch = next(self._epoch)
        if not self.is_training:
            del batch["index"]
            batch["eval_sample_weights"] = batch.pop("valid").astype(np.float32)
        return py_utils.NestedMap({name: _for_paxml(array) for name, array in batch.items()})

    def reset(self) -> None:
        """Starts again from the first epoch, so that every evaluation sees the same batches."""
        super().reset()
        self._batches.set_epoch(1)  # Forgets a position that was loaded inside epoch 0.
        self._batches.set_epoch(0)
        self._epoch = iter(self._batches)

    def _get_state_internal(self) -> bytes:
        return json.dumps(self._batches.state_dict()).encode()

    def _set_state_internal(self, state: bytes) -> None:
        self._batches.load_state_dict(json.loads(state))
        self._epoch = iter(self._batches)


def _for_paxml(array: Array) -> Any:
    """Paxml splits host arrays among its devices itself, so only what can stay on a GPU goes to JAX."""
    if isinstance(array, list):
        return [item if isinstance(item, str) else _for_paxml(item) for item in array]
    array = within_reach(array)
    return array if isinstance(array, np.ndarray) else to_jax(array)
