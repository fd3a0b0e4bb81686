"""Turns an operator's declaration into the function that users call."""

import collections.abc
import inspect
import re
import textwrap
import types
from collections.abc import Callable
from typing import Any, Literal, ParamSpec, TypeVar, Union, cast, get_args, get_origin

from raydali.errors import ArgumentError
from raydali.graph.node import DataNode
from raydali.graph.operator import Operator, annotations_of, once_a_class, parameters_of

P = ParamSpec("P")
R = TypeVar("R")
_WIDTH = 100


def function_of(declaration: Callable[P, Operator[Any]]) -> Callable[P, DataNode]:
    """The function for an operator with one output."""
    return multi_output_function_of(declaration)


def multi_output_function_of(declaration: Callable[P, Operator[Any]]) -> Callable[P, Any]:
    """The function for an operator that returns a list of nodes where it has more than one output."""
    return function_returning(outputs_of, declaration)


def function_returning(
    result_of: Callable[[Any], R], declaration: Callable[P, Operator[Any]]
) -> Callable[P, R]:
    """The function that makes the operator, and returns `result_of(operator)`.

    Given a list of nodes in place of an input, it makes an operator for each, and each output is a list.
    """
    operator_class = cast(type[Operator[Any]], declaration)

    def function(*inputs: Any, **arguments: Any) -> Any:
        operators = [operator_class.create(*own, **arguments) for own in _input_sets(operator_class, inputs)]
        for operator in operators:
            operator.call_serial = operators[0].call_serial
        results: list[Any] = list(map(result_of, operators))
        if len(results) == 1:
            return results[0]
        return list(map(list, zip(*results, strict=True))) if isinstance(results[0], list) else results

    package, _, function.__name__ = f"raydali.fn.{operator_class.canonical_name}".rpartition(".")
    function.__module__, function.__qualname__ = package, function.__name__
    function.__doc__ = _documentation_of(operator_class)
    vars(function)["__signature__"] = signature_of(operator_class)
    return function


def _input_sets(declaration: type[Operator[Any]], inputs: tuple[Any, ...]) -> list[tuple[Any, ...]]:
    """The inputs of each operator of a call. An input that is not a list of nodes goes to all."""
    lists = {
        place: given
        for place, given in enumerate(inputs)
        if isinstance(given, list) and any(isinstance(item, DataNode) for item in given)
    }
    if len(lengths := set(map(len, lists.values()))) > 1:
        raise ArgumentError(
            f"{declaration.title()}: its lists of inputs must be equally long, but have {sorted(lengths)}."
        )
    return [
        tuple(lists[place][number] if place in lists else given for place, given in enumerate(inputs))
        for number in range(max(lengths, default=1))
    ]


def outputs_of(operator: Operator[Any]) -> DataNode | list[DataNode]:
    nodes = [DataNode(operator, index) for index in range(operator.output_count)]
    return nodes[0] if len(nodes) == 1 else nodes


@once_a_class
def signature_of(declaration: type[Operator[Any]]) -> inspect.Signature:
    """Inputs first, then the operator's own arguments, then those that it inherits."""
    hints = annotations_of(declaration)
    parameters = {
        name: parameter.replace(annotation=_Shown(_brief(hints[name])))
        for name, parameter in parameters_of(declaration).items()
    }
    inputs = [parameters.pop(name) for name in declaration.input_names()]
    if declaration.variadic:
        inputs[-1] = inspect.Parameter(
            inputs[-1].name, inspect.Parameter.VAR_POSITIONAL, annotation=_Shown("DataNode")
        )
    order = [name for base in declaration.__mro__ for name in inspect.get_annotations(base)]
    return inspect.Signature([*inputs, *sorted(parameters.values(), key=lambda p: order.index(p.name))])


def summary_of(declaration: type[Operator[Any]]) -> str:
    """The operator's docstring, without its arguments."""
    return split_docstring(declaration)[0]


def argument_docs_of(declaration: type[Operator[Any]]) -> dict[str, str]:
    """What each input and argument means, gathered from the class and its bases."""
    docs: dict[str, str] = {}
    for base in reversed(declaration.__mro__):
        docs.update(split_docstring(base)[1])
    return {name: docs[name] for name in signature_of(declaration).parameters if name in docs}


def _documentation_of(declaration: type[Operator[Any]]) -> str:
    arguments = "\n".join(
        _wrapped(f"    {name}: {text}", indent=8) for name, text in argument_docs_of(declaration).items()
    )
    hints = _wrapped(f"Accepted, with no effect: {', '.join(sorted(declaration.accepted_hints()))}.")
    return f"{summary_of(declaration)}\n\nArgs:\n{arguments}\n\n{hints}"


def _wrapped(line: str, indent: int = 0) -> str:
    # This runs on import for every argument of every operator, and textwrap is slow even on a short line.
    return line if len(line) <= _WIDTH else textwrap.fill(line, _WIDTH, subsequent_indent=" " * indent)


class _Shown(str):
    """An annotation that `help` prints as it is, without quotes."""

    def __repr__(self) -> str:
        return str(self)


def _brief(annotation: Any) -> str:
    """An annotation without the names of modules."""
    kind, parts = get_origin(annotation) or annotation, get_args(annotation)
    if kind in (Union, types.UnionType):
        return " | ".join(dict.fromkeys(map(_brief, parts)))
    if kind is Literal:
        return " | ".join(map(repr, parts))
    if kind is collections.abc.Sequence:
        return f"Sequence[{_brief(parts[0])}]"
    return "None" if kind is type(None) else getattr(kind, "__name__", str(kind))


@once_a_class
def split_docstring(owner: Any) -> tuple[str, dict[str, str]]:
    """The text before `Args:`, and what each argument means."""
    summary, _, arguments = inspect.cleandoc(owner.__doc__ or "").partition("\nArgs:\n")
    entries = re.findall(r"^    ([\w*]+): (.*(?:\n        .*)*)", arguments, re.MULTILINE)
    return summary.strip(), {name: " ".join(text.split()) for name, text in entries}
