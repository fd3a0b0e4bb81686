"""Operators that run the user's own Python."""

from typing import Any

from raydali.graph.functions import function_returning, multi_output_function_of, outputs_of
from raydali.operators.external import ExternalSource
from raydali.operators.python_function import DlTensorPythonFunction, PythonFunction

__all__ = ["dl_tensor_python_function", "external_source", "python_function"]

dl_tensor_python_function = multi_output_function_of(DlTensorPythonFunction)
python_function = multi_output_function_of(PythonFunction)


def _listed_if_counted(source: ExternalSource) -> Any:
    return [outputs_of(source)] if source.num_outputs == 1 else outputs_of(source)


external_source = function_returning(_listed_if_counted, ExternalSource)
