"""Formulas on named features, such as `cos(robot0_joint_pos)` or `cube_pos + [0, 0, 0.1]`.

A formula is a predicate's arithmetic with lists and a few more functions. It is never given to `eval`.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

from skill_marshal_core.arrays import namespace
from skill_marshal_core.errors import unknown
from skill_marshal_core.tasks import geometry
from skill_marshal_core.tasks.features import Layout
from skill_marshal_core.tasks.predicates import MAX_LENGTH, Compiler, Term, parse_predicate

# Each function with the sizes of its arguments and of its result. None stands for any size, the same throughout.
_FUNCTIONS: dict[str, tuple[Callable[..., Any], tuple[int | None, ...], int | None]] = {
    "abs": (abs, (None,), None),
    "cos": (lambda a: namespace(a).cos(a), (None,), None),
    "sin": (lambda a: namespace(a).sin(a), (None,), None),
    "norm": (lambda a: geometry.norm(a)[:, None], (None,), 1),
    "dot": (lambda a, b: geometry.dot(a, b)[:, None], (None, None), 1),
    "cross": (geometry.cross, (3, 3), 3),
    "rotate": (geometry.rotate, (4, 3), 3),
    "multiply": (geometry.multiply, (4, 4), 4),
    "conjugate": (geometry.conjugate, (4,), 4),
    "positive": (geometry.positive, (4,), 4),
}


def compile_formula(text: str, layout: Layout) -> Term:
    """Compiles `text`, or raises `ValueError` with the cause."""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"a formula may have at most {MAX_LENGTH} characters")
    try:
        return _FormulaCompiler(layout)._term(parse_predicate(text))
    except (SyntaxError, RecursionError, MemoryError, OverflowError):
        raise ValueError(f"cannot read the formula '{text}'") from None


class _FormulaCompiler(Compiler):
    def _term(self, node: ast.expr) -> Term:
        if isinstance(node, ast.List) and node.elts:
            parts, sizes = zip(*map(self._term, node.elts), strict=True)
            return (lambda x: namespace(x).concatenate([part(x) for part in parts], axis=1)), sum(sizes)
        if isinstance(node, ast.Call) and node.args and not node.keywords:
            if (name := ast.unparse(node.func)) not in _FUNCTIONS:
                raise ValueError(unknown("function", name, _FUNCTIONS))
            function, takes, gives = _FUNCTIONS[name]
            parts, sizes = zip(*map(self._term, node.args), strict=True)
            if list(sizes) != (wanted := [size or sizes[0] for size in takes]):
                raise ValueError(f"'{ast.unparse(node)}' has arguments of sizes {list(sizes)}, not {wanted}")
            return (lambda x: function(*(part(x) for part in parts))), gives or sizes[0]
        return super()._term(node)
