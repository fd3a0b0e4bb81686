"""Turns an operator's declaration into the function that users call."""

import inspect
import re
import textwrap
from collections.abc import Callable
from typing import Any, ParamSpec, cast

from raydali.graph.node import DataNode
from raydali.graph.operator import Operator

P = ParamSpec("P")


def function_of(declaration: Callable[P, Operator[Any]]) -> Callable[P, DataNode]:
    """The function for an operator with one output."""
    return multi_output_function_of(declaration)


def multi_output_function_of(declaration: Callable[P, Operator[Any]]) -> Callable[P, Any]:
    """The function for an operator that returns a list of nodes where it has more than one output."""
    operator_class = cast(type[Operator[Any]], declaration)

    def function(*inputs: Any, **arguments: Any) -> Any:
        return outputs_of(operator_class.create(*inputs, **arguments))

    package, _, function.__name__ = f"raydali.fn.{operator_class.canonical_name}".rpartition(".")
    function.__module__, function.__qualname__ = package, function.__name__
    function.__doc__ = documentation_of(operator_class)
    vars(function)["__signature__"] = signature_of(operator_class)
    return function


def outputs_of(operator: Operator[Any]) -> DataNode | list[DataNode]:
    nodes = [DataNode(operator, index) for index in range(operator.output_count)]
    return nodes[0] if len(nodes) == 1 else nodes


def signature_of(declaration: type[Operator[Any]]) -> inspect.Signature:
    """Inputs first, then the operator's own arguments, then those that it inherits."""
    parameters = dict(inspect.signature(declaration).parameters)
    inputs = [parameters.pop(name) for name in declaration.input_names()]
    if declaration.variadic:
        inputs[-1] = inspect.Parameter(inputs[-1].name, inspect.Parameter.VAR_POSITIONAL, annotation=DataNode)
    order = [name for base in declaration.__mro__ for name in inspect.get_annotations(base)]
    return inspect.Signature([*inputs, *sorted(parameters.values(), key=lambda p: order.index(p.name))])


def summary_of(declaration: type[Operator[Any]]) -> str:
    """The operator's docstring, without its arguments."""
    return _split_docstring(declaration)[0]


def argument_docs_of(declaration: type[Operator[Any]]) -> dict[str, str]:
    """What each input and argument means, gathered from the class and its bases."""
    docs: dict[str, str] = {}
    for base in reversed(declaration.__mro__):
        docs.update(_split_docstring(base)[1])
    return {name: docs[name] for name in signature_of(declaration).parameters if name in docs}


def documentation_of(declaration: type[Operator[Any]]) -> str:
    arguments = "\n".join(
        textwrap.fill(f"{name}: {text}", 100, initial_indent=" " * 4, subsequent_indent=" " * 8)
        for name, text in argument_docs_of(declaration).items()
    )
    hints = textwrap.fill(
        f"Accepted, with no effect: {', '.join(sorted(declaration.accepted_hints()))}.", 100
    )
    return f"{summary_of(declaration)}\n\nArgs:\n{arguments}\n\n{hints}"


def _split_docstring(cls: type) -> tuple[str, dict[str, str]]:
    summary, _, arguments = inspect.cleandoc(vars(cls).get("__doc__") or "").partition("\nArgs:\n")
    entries = re.findall(r"^    (\w+): (.*(?:\n        .*)*)", arguments, re.MULTILINE)
    return summary.strip(), {name: " ".join(text.split()) for name, text in entries}
