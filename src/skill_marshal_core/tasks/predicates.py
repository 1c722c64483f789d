"""Conditions on named features, such as `d < 0.03 and norm(peg_to_hole[0:2]) < 0.1`.

The text is parsed into a tree and checked against a short list of forms. It is never given to `eval`.
"""

from __future__ import annotations

import ast
import functools
import math
import operator
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from skill_marshal_core.arrays import Array, namespace
from skill_marshal_core.errors import unknown
from skill_marshal_core.tasks.features import Layout

MAX_LENGTH = 1000
MAX_DEPTH = 200

Predicate = Callable[[Array], Array]
"""Maps features (n, width) to flags (n,)."""

Term = tuple[Callable[[Array], Array], int]
"""A function from features to values (n, size), and that size."""

_ARITHMETIC: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}
_COMPARISONS: dict[type, Any] = {ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge}
_FORMS = "features, numbers, [i], [i:j], + - * /, abs(), norm(), < <= > >=, and, or, not"


def compile_predicate(text: str, layout: Layout) -> Predicate:
    """Compiles `text`, or raises `ValueError` with the cause."""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"a predicate may have at most {MAX_LENGTH} characters")
    try:
        condition = Compiler(layout).condition(parse_predicate(text))
    except (SyntaxError, RecursionError, MemoryError, OverflowError):
        raise ValueError(f"cannot read the predicate '{text}'; it may use {_FORMS}") from None

    def predicate(features: Array) -> Array:
        with np.errstate(all="ignore"):
            return condition(features)[:, 0]

    return predicate


def features_read(text: str, layout: Layout) -> set[str]:
    """The names of the features that a valid predicate reads."""
    return {
        node.id for node in ast.walk(parse_predicate(text)) if isinstance(node, ast.Name) and node.id in layout.sizes
    }


def parse_predicate(text: str) -> ast.expr:
    """Parses a predicate into an expression tree.

    The text may span lines, each with a comment. The limit on depth keeps a control step within Python's stack.
    """
    tree = ast.parse(" ".join(re.sub("#.*", "", text).split()), mode="eval").body
    level: list[ast.AST] = [tree]
    for _ in range(MAX_DEPTH):
        if not (level := [child for node in level for child in ast.iter_child_nodes(node)]):
            return tree
    raise ValueError(f"cannot read a predicate that is nested more than {MAX_DEPTH} deep")


class Compiler:
    """Turns a parsed expression into a function of features. A subclass adds forms by extending `_term`."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout

    def condition(self, node: ast.expr) -> Predicate:
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            inner = self.condition(node.operand)
            return lambda x: ~inner(x)
        if isinstance(node, ast.BoolOp):
            join = operator.and_ if isinstance(node.op, ast.And) else operator.or_
            parts = [self.condition(value) for value in node.values]
            return lambda x: functools.reduce(join, (part(x) for part in parts))
        if isinstance(node, ast.Compare) and all(type(op) in _COMPARISONS for op in node.ops):
            sides = [self._number(side) for side in (node.left, *node.comparators)]
            links = [(_COMPARISONS[type(op)], sides[i], sides[i + 1]) for i, op in enumerate(node.ops)]
            return lambda x: functools.reduce(operator.and_, (test(a(x), b(x)) for test, a, b in links))
        raise ValueError(f"'{ast.unparse(node)}' is not a condition; compare with <, <=, > or >=")

    def _number(self, node: ast.expr) -> Callable[[Array], Array]:
        term, size = self._term(node)
        if size != 1:
            raise ValueError(f"'{ast.unparse(node)}' has {size} values; pick one with [i], or take norm()")
        return term

    def _term(self, node: ast.expr) -> Term:
        if isinstance(node, ast.Constant) and type(node.value) in (int, float):
            value = float(node.value)  # type: ignore[arg-type]
            if math.isfinite(value):
                return (lambda x: namespace(x).full_like(x[:, :1], value)), 1
        if isinstance(node, ast.Name):
            if node.id in self._layout.images:
                raise ValueError(f"'{node.id}' is an image, and a predicate reads state features only")
            if node.id not in self._layout.slices:
                raise ValueError(unknown("feature", node.id, self._layout.slices))
            where = self._layout.slices[node.id]
            return (lambda x: x[:, where]), where.stop - where.start
        if isinstance(node, ast.Subscript):
            return self._subscript(node)
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
            inner, size = self._term(node.operand)
            return (lambda x: -inner(x)), size
        if isinstance(node, ast.BinOp) and type(node.op) in _ARITHMETIC:
            (left, m), (right, n), apply = self._term(node.left), self._term(node.right), _ARITHMETIC[type(node.op)]
            if m != n and 1 not in (m, n):
                raise ValueError(f"'{ast.unparse(node)}' combines {m} values with {n}")
            return (lambda x: apply(left(x), right(x))), max(m, n)
        if isinstance(node, ast.Call) and len(node.args) == 1 and not node.keywords:
            inner, size = self._term(node.args[0])
            if ast.unparse(node.func) == "abs":
                return (lambda x: abs(inner(x))), size
            if ast.unparse(node.func) == "norm":
                return (lambda x: namespace(x).sqrt((inner(x) ** 2).sum(axis=1, keepdims=True))), 1
        raise ValueError(f"cannot read '{ast.unparse(node)}'; a predicate may use {_FORMS}")

    def _subscript(self, node: ast.Subscript) -> Term:
        inner, size = self._term(node.value)
        index = node.slice
        if isinstance(index, ast.Slice):
            start, stop = _integer(index.lower, 0), _integer(index.upper, size) if index.step is None else -1
        else:
            start = _integer(index, 0)
            stop = start + 1
        if not 0 <= start < stop <= size:
            raise ValueError(f"'{ast.unparse(node)}' is out of range; valid indices are 0 to {size - 1}")
        return (lambda x: inner(x)[:, start:stop]), stop - start


def _integer(node: ast.expr | None, default: int) -> int:
    if node is None:
        return default
    return node.value if isinstance(node, ast.Constant) and type(node.value) is int else -1
