"""No module imports itself by way of others, not even inside a function or for type checkers."""

import ast
import graphlib
import os
from pathlib import Path

import pytest

import raydali


def imports_in(package):
    """For each module, the package's modules that it names in an import."""
    paths = {}
    for folder, _, names in os.walk(package, followlinks=True):
        for path in (Path(folder, name) for name in names if name.endswith(".py")):
            parts = path.relative_to(package.parent).with_suffix("").parts
            paths[".".join(parts).removesuffix(".__init__")] = path
    found = {module: set() for module in paths}
    for module, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                found[module].update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                inner = (f"{node.module}.{alias.name}" for alias in node.names)
                found[module].update(name if name in paths else node.module for name in inner)
    return {module: imported & paths.keys() for module, imported in found.items()}


def test_there_is_no_circle_of_imports():
    imports = imports_in(Path(raydali.__file__).parent)
    assert "raydali.graph.node" in imports["raydali.graph.operator"]
    graphlib.TopologicalSorter(imports).prepare()


def test_a_hidden_circle_is_found(tmp_path):
    (package := tmp_path / "p").mkdir()
    (package / "a.py").write_text("if TYPE_CHECKING:\n    from p.b import B")
    (package / "b.py").write_text("def f():\n    from p import a")
    with pytest.raises(graphlib.CycleError):
        graphlib.TopologicalSorter(imports_in(package)).prepare()
