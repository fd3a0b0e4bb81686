"""Operators that run the user's own Python."""

import functools
from typing import Any

from raydali.graph.functions import multi_output_function_of
from raydali.operators.external import ExternalSource
from raydali.operators.python_function import PythonFunction

__all__ = ["external_source", "python_function"]

python_function = multi_output_function_of(PythonFunction)
_external_source = multi_output_function_of(ExternalSource)


@functools.wraps(_external_source)
def external_source(source: Any = None, num_outputs: int | None = None, **arguments: Any) -> Any:
    nodes = _external_source(source, num_outputs, **arguments)
    return [nodes] if num_outputs == 1 else nodes
