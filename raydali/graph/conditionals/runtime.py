"""What rewritten functions call. Conditions on plain Python values keep Python's meaning."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from raydali.errors import ArgumentError
from raydali.graph.conditionals.merging import Unusable, merged
from raydali.graph.node import DataNode, apply
from raydali.graph.operator import users_line
from raydali.graph.scopes import Scope, current_scope, enter_scope


class Call:
    """One call of a rewritten function.

    A `return` inside a traced branch cannot leave the function, since other samples have yet to reach theirs.
    It is noted, the rest of that branch is skipped, and what follows the `if` is traced for the samples that
    remain.

    Attributes:
        is_live: Whether any sample reaches the statement now being traced.
        traced: The conditions on nodes whose branches are being traced, outermost first.
    """

    def __init__(self) -> None:
        self.is_live = True
        self.traced: list[Choice] = []
        self._scope = current_scope()
        self._returns: list[tuple[Any, Scope | None]] = []

    def __enter__(self) -> Call:
        return self

    def __exit__(self, *exception: object) -> None:
        enter_scope(self._scope)

    def choice(self, test: Any, variables: Mapping[str, Callable[[], Any]]) -> Choice:
        return Choice(self, test, variables)

    def returns(self, value: Any) -> bool:
        """Notes a `return`, and says whether it is the last."""
        self._returns.append((value, current_scope()))
        self.is_live = False
        return not self.traced

    def result(self) -> Any:
        """What the function returns, once every sample has reached a `return` or the end."""
        self.require_innermost(None)
        if self.is_live:
            self.returns(None)
        self.is_live = True  # The function goes on if a `finally` raises and it catches that.
        enter_scope(self._scope)
        # A `return` in the function's own scope is for all samples. It overrides others, as in a `finally`.
        if self._returns[-1][1] is self._scope:
            return self._returns[-1][0]
        values, scopes = zip(*self._returns, strict=True)
        return merged(values, scopes, f"the value returned at {users_line()}")

    def require_innermost(self, choice: Choice | None) -> None:
        if self.traced and self.traced[-1] is not choice:
            raise ArgumentError(
                f"An exception left a branch of the `if` at {self.traced[-1].line}. Both branches of a "
                "condition on a node are traced, so neither may raise. Catch it inside the branch."
            )


class Choice:
    """One `if` statement. `variables` reads each of those that its branches assign.

    Attributes:
        is_traced: Whether the test is a node, so that both branches run.
    """

    def __init__(self, call: Call, test: Any, variables: Mapping[str, Callable[[], Any]]) -> None:
        self.is_traced = isinstance(test, DataNode)
        self.line = users_line()
        self._call, self._variables = call, variables
        self._holds = self.is_traced or bool(test)
        if self.is_traced:
            self._outer, self._sides = current_scope(), Scope.sides_of(truth(test))
            self._before = self._read()
            self._ends: list[tuple[list[Any], Scope]] = []
            call.traced.append(self)
            enter_scope(self._sides[0])

    def takes(self, side: bool) -> bool:
        return self.is_traced or self._holds == side

    def switch(self) -> list[Any]:
        """Moves on to the second branch, and returns what the variables held before the first."""
        self._end_branch()
        self._call.is_live = True
        enter_scope(self._sides[1])
        return self._before

    def join(self) -> list[Any]:
        """Ends the statement, and returns what the variables hold for the samples that have not returned."""
        self._end_branch()
        self._call.traced.pop()
        self._call.is_live = bool(self._ends)
        if not self._ends:
            return self._before
        if len(self._ends) == 1:
            enter_scope(self._ends[0][1])
            return self._ends[0][0]
        values, scopes = zip(*self._ends, strict=True)
        enter_scope(self._outer if scopes == self._sides else Scope.union(scopes))
        columns = zip(self._variables, *values, strict=True)
        return [
            merged(column, scopes, f"`{name}` after the `if` at {self.line}") for name, *column in columns
        ]

    def allow(self, statement: str) -> None:
        """Comes before a `break` or a `continue` that leaves this statement."""
        if self.is_traced:
            raise ArgumentError(
                f"`{statement}` cannot depend on a node, as it does under the `if` at {self.line}: a loop "
                "runs equally often for all samples. Put the rest of the loop's body under the condition."
            )

    def _end_branch(self) -> None:
        self._call.require_innermost(self)
        if self._call.is_live and (scope := current_scope()) is not None:
            self._ends.append((self._read(), scope))

    def _read(self) -> list[Any]:
        values = []
        for name, read in self._variables.items():
            try:
                values.append(read())
            except (NameError, AttributeError, LookupError):
                values.append(Unusable(f"`{name}`, which only one branch of the `if` at {self.line} sets"))
        return values


def truth(value: Any) -> Any:
    """Whether the value is true: for a node, a node of bools on the host."""
    if not isinstance(value, DataNode):
        return bool(value)
    is_one = value.source.canonical_name == "_condition" and value.source.scope is current_scope()
    return value if is_one else apply("_condition", value, device="cpu")


def negation(value: Any) -> Any:
    """`not value`"""
    return (
        apply("_condition", value, negated=True, device="cpu") if isinstance(value, DataNode) else not value
    )


def either(test: Any, chosen: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """`chosen() if test else otherwise()`. It also serves functions that are not rewritten."""
    if not isinstance(test, DataNode):
        return chosen() if test else otherwise()
    outer, sides, values = current_scope(), Scope.sides_of(truth(test)), []
    try:
        for side, evaluate in zip(sides, (chosen, otherwise), strict=True):
            enter_scope(side)
            values.append(evaluate())
    finally:
        enter_scope(outer)
    return merged(values, sides, f"the expression at {users_line()}")


def conjunction(first: Any, second: Callable[[], Any]) -> Any:
    """`first and second()`"""
    return either(first, second, lambda: first)


def disjunction(first: Any, second: Callable[[], Any]) -> Any:
    """`first or second()`"""
    return either(first, lambda: first, second)
