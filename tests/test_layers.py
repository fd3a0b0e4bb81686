"""Imports point one way, and `import raydali` loads nothing heavy."""

import ast
import os
from pathlib import Path

import raydali
from support.programs import run_python

# From the bottom up. Each may import only from those before it.
LAYERS = [
    *("printable", "errors", "signatures", "counters", "jit", "batch"),
    *("graph", "order", "tensors", "fusion"),
    *("cpu", "cuda", "sources", "data"),
    "operators",
    "engine",
    *("actors", "loading", "pipeline"),
    *("backend", "data_node", "tfrecord", "types", "math", "fn", "ops", "auto_aug"),
    *("integrations", "plugin", "experimental", "cli"),
    *("__main__", "__init__"),
]
PACKAGE = Path(raydali.__file__).parent


def imports():
    """Each module's layer with each name that it imports, also inside functions and for type checkers."""
    for folder, _, names in os.walk(PACKAGE, followlinks=True):
        for path in (Path(folder, name) for name in names if name.endswith(".py")):
            layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
            for node in ast.walk(ast.parse(path.read_text())):
                if isinstance(node, ast.Import):
                    yield from ((layer, alias.name.split(".")) for alias in node.names)
                elif isinstance(node, ast.ImportFrom):
                    assert not node.level, f"{path} has a relative import"
                    yield from ((layer, [*node.module.split("."), alias.name]) for alias in node.names)


def test_every_part_of_the_package_has_a_layer():
    parts = {path.stem for path in PACKAGE.glob("*.py")}
    parts |= {path.name for path in PACKAGE.iterdir() if (path / "__init__.py").exists()}
    assert parts == set(LAYERS)


def test_imports_point_down():
    edges = {(layer, name[1]) for layer, name in imports() if name[0] == "raydali" and len(name) > 1}
    edges = {(layer, target if target in LAYERS else "__init__") for layer, target in edges}
    assert not {edge for edge in edges if LAYERS.index(edge[0]) < LAYERS.index(edge[1])}


def test_the_trainers_side_imports_no_ray():
    assert not [name for layer, name in imports() if layer == "loading" and name[0] == "ray"]


def test_only_actors_and_the_command_know_ray():
    assert {layer for layer, name in imports() if name[0] == "ray"} == {"actors", "cli"}


def test_importing_raydali_loads_nothing_heavy():
    loaded = set(run_python("-c", "import sys, raydali; print(*sys.modules)").split())
    assert "raydali.fn" in loaded
    assert not loaded & {"ray", "torch", "jax", "cupy", "pyarrow", "numba", "llvmlite.binding", "tenacity"}
