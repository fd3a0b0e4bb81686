"""Finds the code in DALI's tutorials, whose text is NVIDIA's and so lives beside the test data."""

import ast
import importlib.util
import re
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples" / "tutorials"


def code_in(tutorial):
    """The blocks of Python in a tutorial's plain text, with nothing changed but the package's name."""
    blocks = re.split(r"\n\n+(?=\S)", tutorial.read_text())
    return [block.replace("nvidia.dali", "raydali") for block in blocks if _is_code(block)]


def run_blocks(blocks, namespace=None):
    namespace = {"__name__": "tutorial"} if namespace is None else namespace
    for block in blocks:
        exec(compile(block, "<tutorial>", "exec"), namespace)
    return namespace


def example(name):
    """Imports a file of examples/tutorials."""
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, EXAMPLES / f"{name}.py")
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        sys.modules[name] = module
    return sys.modules[name]


def _is_code(block):
    try:
        statements = ast.parse(block).body
    except SyntaxError:
        return False
    # A heading of one word parses as a name.
    return not all(isinstance(s, ast.Expr) and isinstance(s.value, ast.Name) for s in statements)
