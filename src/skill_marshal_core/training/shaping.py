"""Measures how far a state is from meeting a predicate, which gives a phase a reward of its own."""

from __future__ import annotations

import ast
from collections.abc import Callable

import numpy as np

from skill_marshal_core.errors import BadArgumentError
from skill_marshal_core.tasks.features import Layout
from skill_marshal_core.tasks.predicates import Compiler, compile_predicate, parse_predicate

Shortfall = Callable[[np.ndarray], np.ndarray]
"""Maps features (n, width) to (n,), in the units of the predicate's comparisons. It is 0 where the predicate holds."""


def compile_shortfall(predicate: str, layout: Layout) -> Shortfall:
    """Compiles a predicate into a function that says how far features are from meeting it.

    That is what each comparison misses by, summed over an `and` and the least of an `or`.
    """
    try:
        compile_predicate(predicate, layout)
    except ValueError as error:
        raise BadArgumentError(f"the goal: {error}") from None
    shortfall = _ShortfallCompiler(layout).shortfall(parse_predicate(predicate), negated=False)

    def finite(features: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.nan_to_num(shortfall(features), posinf=0.0)

    return finite


class _ShortfallCompiler(Compiler):
    def shortfall(self, node: ast.expr, negated: bool) -> Shortfall:
        if isinstance(node, ast.UnaryOp):
            return self.shortfall(node.operand, not negated)
        if isinstance(node, ast.Compare):
            sides, needs_all = [node.left, *node.comparators], not negated
            parts = [
                self._miss(sides[i], sides[i + 1], isinstance(op, ast.Lt | ast.LtE) != negated)
                for i, op in enumerate(node.ops)
            ]
        elif isinstance(node, ast.BoolOp):
            parts = [self.shortfall(value, negated) for value in node.values]
            needs_all = isinstance(node.op, ast.And) != negated
        join = np.sum if needs_all else np.min
        return lambda x: join([part(x) for part in parts], axis=0)

    def _miss(self, left: ast.expr, right: ast.expr, below: bool) -> Shortfall:
        low, high = map(self._number, (left, right) if below else (right, left))
        return lambda x: np.maximum(low(x) - high(x), 0.0)[:, 0]
