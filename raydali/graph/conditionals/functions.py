"""Finds a function's source, and rebuilds it so that it can branch on nodes."""

import __future__

import ast
import copy
import functools
import inspect
import linecache
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any, TypeVar, cast

from raydali.graph.conditionals import runtime
from raydali.graph.conditionals.rewriting import CONVERT, RUNTIME, rewritten_body

F = TypeVar("F", bound=Callable[..., Any])
Definition = ast.FunctionDef | ast.Lambda

_KEEP = "_raydali_do_not_convert"
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_LIBRARIES = frozenset({"raydali", "numpy", "scipy", "numba", "cupy", "torch", "jax", "ray", "PIL", "pandas"})
"""Packages that never branch on a node, and whose functions are called as they are."""


def do_not_convert(function: F) -> F:
    """Marks a function that `enable_conditionals` must leave as it is, along with whatever it calls."""
    setattr(getattr(function, "__func__", function), _KEEP, True)
    return function


def convert(function: F) -> F:
    """`function`, made able to branch on nodes, as is every function that it goes on to call.

    What cannot be rewritten comes back as it is: classes, generators, and functions without source. A
    condition on a node then raises an error that says so.
    """
    return cast(F, _converted(function))


def _converted(function: Any) -> Any:
    if isinstance(function, FunctionType):
        return function if _KEEP in vars(function) or _is_in_a_library(function) else _rebuilt(function)
    if isinstance(function, MethodType):
        return MethodType(_converted(function.__func__), function.__self__)
    if function is map or function is functools.reduce:
        return lambda callback, *arguments, **options: function(_converted(callback), *arguments, **options)
    if isinstance(function, type) or inspect.getattr_static(function, _KEEP, False):
        return function
    if type(function) is functools.partial:
        return functools.partial(_converted(function.func), *function.args, **function.keywords)
    call = inspect.getattr_static(type(function), "__call__", None)
    return MethodType(_converted(call), function) if isinstance(call, FunctionType) else function


def _is_in_a_library(function: FunctionType) -> bool:
    package = function.__globals__.get("__name__", "").partition(".")[0]
    if package in sys.stdlib_module_names:  # A user's module may have such a name too.
        return function.__code__.co_filename.startswith((sysconfig.get_path("stdlib"), "<"))
    return package in _LIBRARIES


def _rebuilt(function: FunctionType) -> FunctionType:
    old = function.__code__
    if old.co_flags & _SUSPENDS or RUNTIME in old.co_freevars:
        return function
    code = _rewritten(
        old, old.co_filename, "".join(linecache.getlines(old.co_filename, function.__globals__))
    )
    if code is None:
        return function
    cells = dict(zip(old.co_freevars, function.__closure__ or (), strict=True))
    cells |= {RUNTIME: CellType(runtime), CONVERT: CellType(convert)}
    if not cells.keys() >= set(code.co_freevars):  # The file has changed since it was imported.
        return function
    closure = tuple(cells[name] for name in code.co_freevars)
    rebuilt = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, closure)
    rebuilt.__kwdefaults__ = function.__kwdefaults__
    return cast(FunctionType, functools.update_wrapper(rebuilt, function))


@functools.lru_cache(maxsize=1024)
def _rewritten(old: CodeType, filename: str, source: str) -> CodeType | None:
    found = [(node, owner) for node, owner in _definitions(source) if _defines(node, old)]
    if len(found) > 1:
        found = _narrowed_by_position(found, old)
    if len(found) != 1:
        return None
    [(node, owner)] = found
    # The function is compiled inside another, whose parameters stand for its closure. Neither wrapper runs.
    # The class gives private attributes their mangled names, which ignore its leading underscores.
    lines = [f"def wrapper({', '.join([RUNTIME, CONVERT, *old.co_freevars])}):", f" class ___{owner}:"]
    module = ast.parse("\n".join([*lines, "  def function(): pass"]))
    definition = next(part for part in ast.walk(module) if getattr(part, "name", "") == "function")
    assert isinstance(definition, ast.FunctionDef)
    definition.args = _bare(node.args)
    body: list[ast.stmt] = (
        node.body if isinstance(node, ast.FunctionDef) else [ast.copy_location(ast.Return(node.body), node)]
    )
    is_method = old.co_argcount and "__class__" in old.co_freevars
    definition.body = rewritten_body(body, old.co_varnames[0] if is_method else None)
    ast.copy_location(definition, node)
    flags = old.co_flags & __future__.annotations.compiler_flag
    code: CodeType = compile(module, filename, "exec", flags, dont_inherit=True)
    for _ in range(3):
        code = next(constant for constant in code.co_consts if isinstance(constant, CodeType))
    return code.replace(co_name=old.co_name)


@functools.lru_cache(maxsize=32)
def _definitions(source: str) -> list[tuple[Definition, str]]:
    """Every function in a file, with the name of the class that it lies in."""

    def within(parent: ast.AST, owner: str) -> Iterator[tuple[Definition, str]]:
        for node in ast.iter_child_nodes(parent):
            if isinstance(node, Definition):
                yield node, owner
            yield from within(node, node.name if isinstance(node, ast.ClassDef) else owner)

    try:
        return list(within(ast.parse(source), ""))
    except SyntaxError:
        return []


def _defines(node: Definition, code: CodeType) -> bool:
    first_line = min(part.lineno for part in [node, *getattr(node, "decorator_list", ())])
    if (getattr(node, "name", "<lambda>"), first_line) != (code.co_name, code.co_firstlineno):
        return False
    names = [argument.arg for argument in (*node.args.posonlyargs, *node.args.args)]
    return len(names) == code.co_argcount and all(map(str.endswith, code.co_varnames, names))


def _narrowed_by_position(
    found: list[tuple[Definition, str]], code: CodeType
) -> list[tuple[Definition, str]]:
    """Of lambdas on one line, the innermost that holds the code. Python 3.10 records no columns."""
    spans: Iterable[Any] = getattr(code, "co_positions", list)()
    starts = [(line, column) for line, _, column, end in spans if column is not None and end]

    def holds(body: Any) -> bool:
        return all(
            (body.lineno, body.col_offset) <= at < (body.end_lineno, body.end_col_offset) for at in starts
        )

    return [(node, owner) for node, owner in found if starts and holds(node.body)][-1:]


def _bare(arguments: ast.arguments) -> ast.arguments:
    """The parameters without defaults and annotations, which were evaluated when the function was defined."""
    bare = copy.deepcopy(arguments)
    bare.defaults, bare.kw_defaults = [], [None] * len(bare.kwonlyargs)
    for parameter in ast.iter_child_nodes(bare):
        if isinstance(parameter, ast.arg):
            parameter.annotation = None
    return bare
