"""What becomes of those arguments of PyTorch's `DataLoader` that ours has no use for, or takes in part."""

from collections.abc import Mapping
from typing import Any

from torch.utils import data

from raydali.errors import ArgumentError

_BY_SEED = "Pass `seed` instead, the same on all ranks."
# Each one's default, which is accepted, and what to do about another value.
_REFUSED: dict[str, tuple[Any, str]] = {
    "batch_sampler": (
        None,
        "Pass batch_size, shuffle and drop_last. For batches of your own choosing, make each item of the "
        "dataset a batch, and pass batch_size=None.",
    ),
    "generator": (None, _BY_SEED),
    "in_order": (True, "Batches always come in order. Leave it out."),
    "multiprocessing_context": (None, "The workers are Ray actors. Leave it out."),
    "pin_memory_device": ("", "pin_memory=True pins for the current GPU. Leave it out."),
    "worker_init_fn": (
        None,
        "`random`, NumPy and PyTorch are seeded for each sample, so leave it out. Open files and connections "
        "on first use, in the dataset's __getitem__.",
    ),
}


def refuse_others(arguments: Mapping[str, Any]) -> None:
    for name, value in arguments.items():
        if name not in _REFUSED:
            raise ArgumentError(f"DataLoader has no argument `{name}`.")
        default, advice = _REFUSED[name]
        if value != default:
            raise ArgumentError(f"raydali's DataLoader does not take `{name}`. {advice}")


def require_map_style(dataset: Any) -> None:
    kind = type(dataset)
    if isinstance(dataset, str | bytes):
        raise ArgumentError("`dataset` must be a dataset, not its name or path. Load it first.")
    if isinstance(dataset, data.IterableDataset) or not (
        hasattr(kind, "__len__") and hasattr(kind, "__getitem__")
    ):
        raise ArgumentError(
            f"`dataset` must be map-style, with a length and indexing, which a {kind.__name__} is not. What "
            "can only be iterated goes to fn.external_source, in a pipeline."
        )
    if not len(dataset):
        raise ArgumentError(f"The {kind.__name__} has no samples.")


def order_of(sampler: Any, shuffle: bool, length: int) -> dict[str, Any]:
    """The reader's arguments for the order that `shuffle`, or one of PyTorch's samplers, asks for."""
    if sampler is None:
        return {"random_shuffle": shuffle}
    kind = type(sampler)
    if shuffle:
        raise ArgumentError("`sampler` and shuffle=True exclude each other. Pass only one.")
    if isinstance(sampler, data.DistributedSampler):
        raise ArgumentError(
            "This DataLoader shards the dataset itself. Leave the DistributedSampler out, pass "
            f"shuffle={sampler.shuffle}, and call set_epoch() on the loader, if at all."
        )
    if kind not in (data.SequentialSampler, data.RandomSampler, data.WeightedRandomSampler):
        raise ArgumentError(
            f"The order of a {kind.__name__} cannot be sharded and resumed. To read chosen samples, pass "
            "torch.utils.data.Subset(dataset, indices). To weight them, pass a WeightedRandomSampler."
        )
    if getattr(sampler, "generator", None) is not None:
        raise ArgumentError(f"The sampler's `generator` cannot be used. {_BY_SEED}")
    is_weighted = kind is data.WeightedRandomSampler
    if len(sampler) != length or getattr(sampler, "replacement", False) != is_weighted:
        fix = f"num_samples={length} and replacement={is_weighted}"
        raise ArgumentError(
            f"An epoch has as many positions as the dataset has samples, which is {length}. Make the "
            f"{kind.__name__} over this dataset{'' if kind is data.SequentialSampler else f', with {fix}'}."
        )
    return {"weights": sampler.weights} if is_weighted else {"random_shuffle": kind is data.RandomSampler}
