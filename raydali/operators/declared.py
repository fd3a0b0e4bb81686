"""What a pipeline puts behind its outputs: checks of what it declared, and the operators that it keeps."""

from collections.abc import Sequence
from dataclasses import KW_ONLY

from raydali.errors import OperatorError
from raydali.graph.enums import DALIDataType
from raydali.graph.node import DataNode
from raydali.operators.base import Op
from raydali.operators.context import Context
from raydali.operators.values import Value


class DeclaredOutput(Op, name="_declared_output"):
    """Passes an output on as it is, if it is what the pipeline declared.

    Args:
        output: What is checked.
        number: Its place among the pipeline's outputs.
        output_dtype: The type that it must have.
        output_ndim: The number of dimensions that its samples must have.
        output_layout: The layout that it must have.
    """

    output: DataNode
    _: KW_ONLY
    number: int
    output_dtype: DALIDataType | None = None
    output_ndim: int | None = None
    output_layout: str | None = None

    gives_text = True

    def run(self, context: Context) -> Value:
        value = context.peek(self.output)
        traits = {
            "output_dtype": value.dtype,
            "output_ndim": value.shapes.shape[1],
            "output_layout": value.layout,
        }
        for name in self.given(*traits):
            expected, found = getattr(self, name), traits[name]
            if found != getattr(expected, "numpy", expected):
                raise OperatorError(
                    f"`{name}` says {expected!r} for output {self.number}, but it is {found!r}."
                )
        return value


class After(Op, name="_after"):
    """Passes an output on as it is, once other operators have run.

    Args:
        output: What is passed on.
        sinks: A node of each of those operators.
    """

    output: DataNode
    sinks: Sequence[DataNode] = ()

    variadic = crosses_scopes = gives_text = True

    def run(self, context: Context) -> Value:
        return context.peek(self.output)
