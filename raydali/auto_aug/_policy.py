"""Policies. AutoAugment, RandAugment and TrivialAugment are each one, and are applied in one way."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from raydali.auto_aug._augmentation import Augmentation, BuiltIn, augment, require_bin
from raydali.batch import HostArray
from raydali.errors import ArgumentError
from raydali.graph.arguments import require_integer
from raydali.graph.conditionals import either
from raydali.graph.node import DataNode
from raydali.operators.augment import PARAMETERS, DrawStages, TableRows

Step: TypeAlias = tuple[Augmentation, float, int | None]


class Policy:
    """Sub-policies, of which each sample gets one.

    Args:
        name: A label for messages.
        num_magnitude_bins: How many magnitudes each augmentation's range is divided into.
        sub_policies: Each a list of steps: an augmentation, the probability that it is applied, and its
            magnitude bin, which is None where it has no magnitudes.
    """

    def __init__(self, name: str, num_magnitude_bins: int, sub_policies: Sequence[Sequence[Step]]) -> None:
        self.name = name
        self.num_magnitude_bins = require_integer("num_magnitude_bins", num_magnitude_bins, 1)
        self.sub_policies = tuple(tuple(map(self._checked, steps)) for steps in sub_policies)

    @property
    def augmentations(self) -> dict[str, Augmentation]:
        """The augmentations that it uses, by name. Where several share one, each gets a number in front."""
        used = _distinct(self.sub_policies)
        is_ambiguous = len({each.name for each in used}) < len(used)
        return {f"{n}__{each.name}" if is_ambiguous else each.name: each for n, each in enumerate(used)}

    def __repr__(self) -> str:
        steps = [[(each.name, *rest) for each, *rest in steps] for steps in self.sub_policies]
        return f"Policy({self.name!r}, {self.num_magnitude_bins}, {steps})"

    def _checked(self, step: Any) -> Step:
        if not isinstance(step, tuple | list) or len(step) != 3 or not isinstance(step[0], Augmentation):
            raise ArgumentError(
                f"{self.name}: a step is (augmentation, probability, magnitude bin), but got {step!r}. "
                "Decorate your own functions with @augmentation."
            )
        each, chance, number = step
        if not 0 <= chance <= 1:
            raise ArgumentError(
                f"{self.name}: the probability of `{each.name}` must lie in [0, 1], not {chance}."
            )
        if each.mag_range is not None:
            number = require_bin(f"{each.name}'s magnitude bin", number, self.num_magnitude_bins)
        return each, chance, number


def apply_policy(
    policy: Policy, data: DataNode, seed: int | None, kwargs: Mapping[str, Any], independent: bool = False
) -> DataNode:
    """Applies the policy. If `independent`, a sample takes each step from a sub-policy chosen anew."""
    used = _distinct(policy.sub_policies)
    if not used:
        raise ArgumentError(f"{policy.name} has no augmentation to choose from.")
    require_all_taken(kwargs, used, policy.name)
    tables = {each: each.parameters(policy.num_magnitude_bins) for each in used}
    chances = np.zeros((len(policy.sub_policies), max(map(len, policy.sub_policies))))
    for number, steps in enumerate(policy.sub_policies):
        chances[number, : len(steps)] = [chance for _, chance, _ in steps]
    draw = DrawStages.create(chances=chances, independent=independent, seed=seed)
    for stage in range(chances.shape[1]):
        options = {n: steps[stage] for n, steps in enumerate(policy.sub_policies) if stage < len(steps)}
        data = _apply_stage(data, DataNode(draw, stage), len(chances), options, tables, kwargs)
    return data


def require_all_taken(kwargs: Mapping[str, Any], augmentations: Sequence[Augmentation], policy: str) -> None:
    if unused := kwargs.keys() - {name for each in augmentations for name in each.options(kwargs)}:
        raise ArgumentError(f"No augmentation of {policy} takes the argument `{min(unused)}`.")


def _apply_stage(
    data: DataNode,
    choice: DataNode,
    count: int,
    steps: Mapping[int, Step],
    tables: Mapping[Augmentation, HostArray | None],
    kwargs: Mapping[str, Any],
) -> DataNode:
    """The built-in augmentations are one operator. Each of the user's own is a branch after it."""

    def by_choice(each: Augmentation) -> tuple[HostArray, HostArray]:
        """For each value of `choice`, whether it means this augmentation, and with what parameter."""
        table = tables[each]
        is_chosen = np.zeros((count + 1, 2), np.bool_)
        values = (
            np.zeros(is_chosen.shape)
            if table is None
            else np.zeros((count + 1, *table.shape[1:]), table.dtype)
        )
        for number, (other, _, magnitude) in steps.items():
            if other is each:
                is_chosen[number], values[number] = True, 0 if table is None else table[magnitude]
        return is_chosen.ravel(), values.reshape(-1, *values.shape[2:])

    effects = np.zeros(2 * count + 2, np.int32)
    parameters, options = np.zeros((len(effects), PARAMETERS), np.float32), {}
    used = _distinct([list(steps.values())])
    for each in used:
        if isinstance(each.op, BuiltIn):
            is_chosen, values = by_choice(each)
            effects[is_chosen] = each.op.effect
            parameters[is_chosen, : values[0].size] = values.reshape(len(values), -1)[is_chosen]
            options.update(each.options(kwargs))
    if effects.any():
        rows = TableRows.create(row=choice, tables=[effects, parameters])
        data = augment(data, DataNode(rows, 0), DataNode(rows, 1), options)
    for each in used:
        if not isinstance(each.op, BuiltIn):
            rows = TableRows.create(row=choice, tables=by_choice(each))
            parameter = None if tables[each] is None else DataNode(rows, 1)
            data = _apply_where(DataNode(rows, 0), each, data, parameter, kwargs)
    return data


def _apply_where(
    condition: DataNode,
    each: Augmentation,
    data: DataNode,
    parameter: DataNode | None,
    kwargs: Mapping[str, Any],
) -> DataNode:
    result: DataNode = either(condition, lambda: each.apply(data, parameter, kwargs), lambda: data)
    return result


def select(
    ops: Sequence[Callable[..., DataNode]], selected_op_idx: DataNode, *op_args: Any, **op_kwargs: Any
) -> DataNode:
    """Calls each of `ops` on the samples whose `selected_op_idx` is its number, and joins the results.

    A number outside the range picks the first or the last. Each is a branch with launches of its own, so
    prefer a policy where one can say the same.
    """
    if not ops:
        raise ArgumentError("select: `ops` must not be empty.")

    def among(first: int, end: int) -> DataNode:
        if end - first == 1:
            return ops[first](*op_args, **op_kwargs)
        middle = (first + end) // 2
        result: DataNode = either(
            selected_op_idx < middle, lambda: among(first, middle), lambda: among(middle, end)
        )
        return result

    return among(0, len(ops))


def _distinct(sub_policies: Sequence[Sequence[Step]]) -> list[Augmentation]:
    return list(dict.fromkeys(each for steps in sub_policies for each, _, _ in steps))
