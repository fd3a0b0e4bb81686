"""Describes a graph in Graphviz's language."""

import json

from raydali.graph.graph import Graph


def dot_of(graph: Graph, show_tensors: bool, use_colors: bool) -> str:
    """A box for each operator. `show_tensors` numbers the outputs, and `use_colors` fills the GPU's boxes."""
    numbers = {operator: number for number, operator in enumerate(graph.operators)}
    lines = []
    for operator, number in numbers.items():
        label = json.dumps("\n".join(filter(None, [operator.title(), operator.name])), ensure_ascii=False)
        fill = ", style=filled, fillcolor=palegreen" if use_colors and operator.on_gpu else ""
        lines.append(f"op{number} [shape=box, label={label}{fill}]")
    edges = [(node, f"op{numbers[operator]}") for operator in numbers for node in operator.nodes()]
    edges += [(node, f"output{number}") for number, node in enumerate(graph.outputs)]
    for node, reader in edges:
        lines.append(f"op{numbers[node.source]} -> {reader}" + f" [label={node.index}]" * show_tensors)
    return "digraph {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"
