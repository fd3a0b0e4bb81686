"""Which samples of a batch an operator computes, where conditions have divided them."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from raydali.errors import ArgumentError
from raydali.graph.node import DataNode, apply

_tracing = threading.local()


@dataclass(frozen=True, eq=False)
class Scope:
    """Some of a batch's samples. None stands for all of them.

    A scope is either one side of a condition, or the union of `members` that share no sample.

    Attributes:
        condition: One bool for each sample of the scope that it divides.
        side: The condition's value for this scope's samples.
        members: The scopes that a union joins.
        enclosing: The scopes that are known to hold all of this one's samples.
        selections: While tracing, the nodes of enclosing scopes that were already narrowed to this one.
    """

    condition: DataNode | None
    side: bool
    members: tuple[Scope, ...]
    enclosing: frozenset[Scope]
    selections: dict[tuple[object, int], DataNode] = field(default_factory=dict)

    @classmethod
    def sides_of(cls, condition: DataNode) -> tuple[Scope, Scope]:
        """The samples for which the condition holds, and the rest."""
        enclosing = _including(condition.source.scope)
        return cls(condition, True, (), enclosing), cls(condition, False, (), enclosing)

    @classmethod
    def union(cls, members: Sequence[Scope]) -> Scope:
        return cls(None, True, tuple(members), frozenset.intersection(*map(_including, members)))

    def conditions(self) -> list[DataNode]:
        """The nodes that must be computed before this scope's samples are known."""
        if self.condition is not None:
            return [self.condition]
        return list(dict.fromkeys(node for member in self.members for node in member.conditions()))

    def __getstate__(self) -> dict[str, Any]:
        # The selections refer to later operators, which would make pickle recurse through the whole graph.
        return {**vars(self), "selections": {}}


def current_scope() -> Scope | None:
    """The scope of the operators that this thread defines now."""
    return getattr(_tracing, "scope", None)


def enter_scope(scope: Scope | None) -> None:
    _tracing.scope = scope


def narrowed(node: DataNode, scope: Scope | None) -> DataNode:
    """The node's samples that lie in `scope`, which must be the current one or None."""
    own = node.source.scope
    if own is scope:
        return node
    if scope is None or not (own is None or own in scope.enclosing):
        raise ArgumentError(
            f"the result of {node.source} exists only for the samples of one branch, but is used outside it. "
            "Assign it to a variable in both branches, or compute it before the `if`."
        )
    key = (node.source, node.index)
    if key not in scope.selections:
        scope.selections[key] = apply("_select", node)
    return scope.selections[key]


def _including(scope: Scope | None) -> frozenset[Scope]:
    return frozenset() if scope is None else scope.enclosing | {scope}
