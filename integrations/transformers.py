"""raydali for Hugging Face's Trainer."""

from __future__ import annotations

from typing import Any

import transformers
from transformers.trainer_callback import ExportableState

from raydali.data.dataset import Dataset, insides
from raydali.errors import ArgumentError, StateError
from raydali.integrations.accelerate import PreparedLoader
from raydali.integrations.torch.trainers import Layout
from raydali.loading.iterator import DistributedIterator
from raydali.printable import log

__all__ = ["Trainer"]


class Trainer(transformers.Trainer):  # type: ignore[misc, unused-ignore]
    """`transformers.Trainer`, whose datasets may also be loaders from `raydali.integrations.torch`.

    Their batches go to the model as they are. For another trainer, derive from both, with this one first.

    - A batch's size must be `per_device_train_batch_size` or `per_device_eval_batch_size`. `data_collator` is
      not called, and the iterator's `seed` keys the order. An epoch ends in short batches.
    - Metrics, predictions and `eval_loss` count each sample once, in the reader's order, on any ranks.
    - `resume_from_checkpoint` goes on at the next sample, and reads none that it skips. The ranks may change
      if batch size x ranks x `gradient_accumulation_steps` does not. Otherwise, or over other data, it
      raises.
    """

    def get_train_dataloader(self) -> Any:
        self.remove_callback(RaydaliState)
        if isinstance(self.train_dataset, Dataset) and insides(self.train_dataset)[1] is not None:
            raise ArgumentError(
                "The Trainer would repeat the first epoch of a mixed or balanced dataset. Give it a "
                "DataLoader or a DistributedIterator of raydali.integrations.torch over that dataset."
            )
        if not isinstance(self.train_dataset, DistributedIterator):
            return super().get_train_dataloader()
        args = self.args
        if args.auto_find_batch_size:
            raise ArgumentError("raydali's batch size is fixed, so leave auto_find_batch_size out.")
        loader = self._prepared(self.train_dataset, in_order=False)
        step_size = self.get_total_train_batch_size(args) // args.gradient_accumulation_steps
        _check_batch_size(loader, "per_device_train_batch_size", args.train_batch_size, step_size)
        self.add_callback(RaydaliState)
        return loader

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        dataset = self.eval_dataset if eval_dataset is None else eval_dataset
        if isinstance(dataset, str):
            dataset = self.eval_dataset[dataset]
        if isinstance(dataset, DistributedIterator):
            return self._prepared_to_evaluate(dataset)
        return super().get_eval_dataloader(eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        if isinstance(test_dataset, DistributedIterator):
            return self._prepared_to_evaluate(test_dataset)
        return super().get_test_dataloader(test_dataset)

    def evaluation_loop(self, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(dataloader, PreparedLoader):
            return super().evaluation_loop(dataloader, *args, **kwargs)
        # Each rank's loss is weighted by its samples, so it must be the mean of its own.
        averages, self.args.average_tokens_across_devices = self.args.average_tokens_across_devices, False
        self.gather_function = self._gather_uneven
        try:
            return super().evaluation_loop(dataloader, *args, **kwargs)
        finally:
            self.args.average_tokens_across_devices = averages

    def _gather_uneven(self, data: Any) -> Any:
        """The last step is padded only here, after the model, so that the padding has no part in the loss."""
        as_objects = self.args.eval_use_gather_object
        if self.accelerator.gradient_state.end_of_dataloader and not as_objects:
            data = self.accelerator.pad_across_processes(data, pad_index=False)  # Which keeps every dtype.
        return self.accelerator.gather_for_metrics(data, use_gather_object=as_objects)

    def _prepared_to_evaluate(self, batches: Any) -> PreparedLoader:
        loader, size = self._prepared(batches, in_order=True), self.args.eval_batch_size
        _check_batch_size(loader, "per_device_eval_batch_size", size, size * self.args.world_size)
        loader.set_epoch(0)  # So that evaluations can be compared, whatever the pipeline draws.
        return loader

    def _prepared(self, batches: Any, in_order: bool) -> PreparedLoader:
        loader, args = PreparedLoader(self.accelerator, batches, Layout("partial", in_order)), self.args
        has_collator = self.data_collator is not transformers.default_data_collator and not isinstance(
            self.data_collator, transformers.DataCollatorWithPadding
        )
        unused = {
            "data_collator": has_collator,
            "data_seed": args.data_seed is not None,
            "dataloader_drop_last": args.dataloader_drop_last and batches._last_batch != "drop",
            "dataloader_num_workers": args.dataloader_num_workers > 0,
            "train_sampling_strategy": args.train_sampling_strategy != "random",
        }
        if names := [name for name, is_set in unused.items() if is_set]:
            log.warning("raydali makes its own batches, without the Trainer's %s.", ", ".join(names))
        return loader


class RaydaliState(transformers.TrainerCallback, ExportableState):  # type: ignore[misc, unused-ignore]
    """Keeps the training iterator's state in `trainer_state.json`, under this class's name."""

    def __init__(self) -> None:
        self._loader: PreparedLoader | None = None

    def state(self) -> dict[str, Any]:
        return {"batches": None if self._loader is None else self._loader.state_dict()}

    def on_train_begin(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        self._loader = loader = objects["train_dataloader"]
        saved = state.stateful_callbacks.setdefault(type(self).__name__, {}).get("batches")
        if saved is None or args.ignore_data_skip:
            return
        loader.load_state_dict(saved)
        # The Trainer finds its place from its count of updates alone, and ends the epoch by that count.
        accumulated = args.gradient_accumulation_steps
        epoch, updates = divmod(state.global_step, -(-len(loader) // accumulated))
        delivered = loader._step_after(updates * accumulated).delivered
        if (epoch, delivered) != (saved["epoch"], saved["delivered"]):
            raise StateError(
                f"The checkpoint was saved after {saved['delivered']} samples of epoch {saved['epoch']}, but "
                f"the Trainer would resume after {delivered} of epoch {epoch}. Keep the product of the batch "
                "size, the ranks and gradient_accumulation_steps as it was, or pass ignore_data_skip=True "
                "to start an epoch afresh."
            )


def _check_batch_size(loader: PreparedLoader, name: str, size: int, step_size: int) -> None:
    if loader.batch_size != size:
        raise ArgumentError(
            f"The loader's batch size is {loader.batch_size}, but by `{name}` the Trainer expects {size} in "
            "this process. Make them equal."
        )
    if loader.total_batch_size != step_size:
        raise ArgumentError(
            f"A step of all ranks has {loader.total_batch_size} samples, but the Trainer counts {step_size}. "
            "With model parallelism, train with the data-parallel `rank` and `world_size`, and evaluate "
            "outside the Trainer, which would count each replica's samples."
        )
