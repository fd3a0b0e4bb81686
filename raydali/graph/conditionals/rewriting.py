"""Rewrites one function's syntax tree, so that its conditions go through `runtime`.

Statements stay in the function's own body, so its variables, loops and tracebacks work as before:

    if test:                    choice = call.choice(test, {"x": lambda: x})
        x = f(x)                if choice.takes(True):
    else:                           x = convert(f)(x)
        return y                if choice.is_traced:
                                    [x] = choice.switch()
                                if choice.takes(False):
                                    if call.returns(y):
                                        return call.result()
                                if choice.is_traced:
                                    [x] = choice.join()

Nested functions are left alone. They are rewritten if and when they are called.
"""

import ast
import copy
import itertools
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

RUNTIME, CONVERT, _CALL = "_raydali_runtime", "_raydali_convert", "_raydali_call"
"""The names by which rewritten code finds `runtime`, `functions.convert` and its own `runtime.Call`."""

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
NodeT = TypeVar("NodeT", bound=ast.AST)


def rewritten_body(body: list[ast.stmt], self_name: str | None) -> list[ast.stmt]:
    """A function's new statements. `self_name` is its first parameter, which a bare `super()` implies."""
    body = copy.deepcopy(body)
    # A declaration must precede every use of its name, and the rewriting adds uses.
    declarations = [node for node in _own_nodes(body) if isinstance(node, ast.Global | ast.Nonlocal)]
    [frame] = _statements(f"with {RUNTIME}.Call() as {_CALL}: pass", body[0])
    assert isinstance(frame, ast.With)
    frame.body = [*_Rewriter(self_name).block(body), *_statements(f"return {_CALL}.result()", body[-1])]
    return [*declarations, frame]


class _Rewriter(ast.NodeTransformer):
    def __init__(self, self_name: str | None) -> None:
        self._self_name = self_name
        self._numbers = itertools.count()
        self._choices_in_loop: list[str] = []

    def block(self, statements: list[ast.stmt], may_have_returned: bool = False) -> list[ast.stmt]:
        """Whatever follows a statement that may return runs only while some samples remain."""
        result: list[ast.stmt] = []
        for statement in statements:
            may_return, visited = _may_return([statement]), self.visit(statement)
            new = visited if isinstance(visited, list) else [visited]
            result += [_if(f"{_CALL}.is_live", new, statement)] if may_have_returned else new
            may_have_returned |= may_return
        return result

    def generic_visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, _DEFINITIONS):
            return node
        body = getattr(node, "body", None)
        if not isinstance(body, list):
            return super().generic_visit(node)
        may_return = _may_return(body)
        blocks = {
            name: vars(node).pop(name) for name in ("body", "orelse", "finalbody") if name in vars(node)
        }
        super().generic_visit(node)
        for name, statements in blocks.items():
            if name == "body" and isinstance(node, ast.For | ast.While):
                outer, self._choices_in_loop = self._choices_in_loop, []
                node.body, self._choices_in_loop = self.block(statements), outer
                if may_return:
                    node.body.append(_if(f"not {_CALL}.is_live", [_at(ast.Break(), node)], node))
            else:
                setattr(node, name, self.block(statements, may_return and name == "orelse"))
        return node

    def visit_If(self, node: ast.If) -> list[ast.stmt]:
        choice, places = (
            f"_raydali_choice_{next(self._numbers)}",
            _places_assigned([*node.body, *node.orelse]),
        )
        readers = ", ".join(f"{place!r}: lambda: {place}" for place in places)
        [start] = _statements(f"{choice} = {_CALL}.choice(..., {{{readers}}})", node)
        assert isinstance(start, ast.Assign) and isinstance(start.value, ast.Call)
        start.value.args[0] = self._test(node.test)
        result: list[ast.stmt] = [start]
        self._choices_in_loop.append(choice)
        for side, body, then in ((True, node.body, "switch"), (False, node.orelse, "join")):
            if body:
                result.append(_if(f"{choice}.takes({side})", self.block(body), node))
            result += _statements(f"if {choice}.is_traced: [{', '.join(places)}] = {choice}.{then}()", node)
        self._choices_in_loop.pop()
        return result

    def visit_Return(self, node: ast.Return) -> ast.stmt:
        value = self.visit(node.value or _at(ast.Constant(None), node))
        leave = _statements(f"return {_CALL}.result()", node)
        return _at(ast.If(_call(f"{_CALL}.returns", node, value), leave, []), node)

    def visit_Break(self, node: ast.Break | ast.Continue) -> list[ast.stmt]:
        word = type(node).__name__.lower()
        checks = "\n".join(f"{choice}.allow({word!r})" for choice in reversed(self._choices_in_loop))
        return [*_statements(checks, node), node]

    def visit_Continue(self, node: ast.Continue) -> list[ast.stmt]:
        return self.visit_Break(node)

    def visit_Global(self, node: ast.Global | ast.Nonlocal) -> ast.stmt:
        return _at(ast.Pass(), node)

    def visit_Nonlocal(self, node: ast.Nonlocal) -> ast.stmt:
        return self.visit_Global(node)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        if ast.unparse(node.func) == "super" and not node.args and self._self_name:
            return _expression(f"super(__class__, {self._self_name})", node)  # It may end up inside a lambda.
        self.generic_visit(node)
        node.func = _call(CONVERT, node, node.func)
        return node

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        if _binds_a_name([node.body, node.orelse]):
            return self.generic_visit(node)
        chosen, otherwise = _deferred(self.visit(node.body)), _deferred(self.visit(node.orelse))
        return _call(f"{RUNTIME}.either", node, self._test(node.test), chosen, otherwise)

    def visit_BoolOp(self, node: ast.BoolOp, is_test: bool = False) -> ast.AST:
        if _binds_a_name(node.values[1:]):
            return self.generic_visit(node)
        function = f"{RUNTIME}.{'conjunction' if isinstance(node.op, ast.And) else 'disjunction'}"
        # In a test only the operands' truth counts, so they may have different types.
        *others, result = (
            _call(f"{RUNTIME}.truth", value, self._test(value)) if is_test else self.visit(value)
            for value in node.values
        )
        for operand in reversed(others):
            result = _call(function, node, operand, _deferred(result))
        return result

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if not isinstance(node.op, ast.Not):
            return self.generic_visit(node)
        return _call(f"{RUNTIME}.negation", node, self._test(node.operand))

    def _test(self, node: ast.expr) -> Any:
        return self.visit_BoolOp(node, is_test=True) if isinstance(node, ast.BoolOp) else self.visit(node)


def _own_nodes(roots: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes that act on the function's own variables."""
    for node in roots:
        yield node
        if isinstance(node, ast.comprehension):
            yield from _own_nodes([node.iter, *node.ifs])
        elif not isinstance(node, _DEFINITIONS):
            yield from _own_nodes(ast.iter_child_nodes(node))


def _may_return(statements: list[ast.stmt]) -> bool:
    return any(isinstance(node, ast.Return) for node in _own_nodes(statements))


def _binds_a_name(expressions: list[ast.expr]) -> bool:
    """Whether there is a `:=`, which inside a lambda would bind another variable."""
    return any(isinstance(node, ast.NamedExpr) for node in _own_nodes(expressions))


def _places_assigned(statements: list[ast.stmt]) -> list[str]:
    """The variables that the statements assign, and the attributes and items that can be read back."""
    assigned: dict[str, ast.AST | None] = {}
    for node in _own_nodes(statements):
        if isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
            if isinstance(node, ast.Name | ast.Attribute | ast.Subscript):
                assigned[ast.unparse(node)] = node
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            assigned[node.name] = None

    def is_fixed(part: ast.AST) -> bool:
        plain = (ast.Name, ast.Attribute, ast.Subscript, ast.Constant, ast.UnaryOp, ast.BinOp, ast.Tuple)
        return not isinstance(part, ast.expr) or (
            isinstance(part, plain) and ast.unparse(part) not in assigned
        )

    return [
        place
        for place, node in assigned.items()
        if node is None or all(is_fixed(part) for part in ast.walk(node) if part is not node)
    ]


def _at(node: NodeT, origin: ast.AST) -> NodeT:
    """Puts a new node on the first line of `origin`, which is where tracebacks should point."""
    line = getattr(origin, "lineno", 1)
    for part in ast.walk(node):
        if not hasattr(part, "lineno") and "lineno" in part._attributes:
            vars(part).update(lineno=line, end_lineno=line, col_offset=0, end_col_offset=0)
    return node


def _statements(source: str, origin: ast.AST) -> list[ast.stmt]:
    module = ast.parse(source)
    for part in ast.walk(module):
        vars(part).pop("lineno", None)
    return _at(module, origin).body


def _expression(source: str, origin: ast.AST) -> ast.expr:
    [statement] = _statements(source, origin)
    assert isinstance(statement, ast.Expr)
    return statement.value


def _if(test: str, body: list[ast.stmt], origin: ast.AST) -> ast.stmt:
    return _at(ast.If(_expression(test, origin), body, []), origin)


def _call(function: str, origin: ast.AST, *arguments: ast.expr) -> ast.expr:
    return _at(ast.Call(_expression(function, origin), list(arguments), []), origin)


def _deferred(value: ast.expr) -> ast.expr:
    function = _expression("lambda: ...", value)
    assert isinstance(function, ast.Lambda)
    function.body = value
    return function
