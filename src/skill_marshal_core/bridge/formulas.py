"""Features derived from others, such as `cos(robot0_joint_pos)` or `cube_pos - robot0_eef_pos`.

A formula is a predicate's arithmetic with a few more functions. It is never given to `eval`.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from skill_marshal_core.errors import unknown
from skill_marshal_core.tasks import geometry
from skill_marshal_core.tasks.features import Layout
from skill_marshal_core.tasks.predicates import MAX_LENGTH, Compiler, Term, compile_predicate

# Each function with the sizes of its arguments and of its result. None stands for any size, the same throughout.
_FUNCTIONS: dict[str, tuple[Callable[..., Any], tuple[int | None, ...], int | None]] = {
    "abs": (np.abs, (None,), None),
    "cos": (np.cos, (None,), None),
    "sin": (np.sin, (None,), None),
    "norm": (lambda a: geometry.norm(a)[:, None], (None,), 1),
    "dot": (lambda a, b: geometry.dot(a, b)[:, None], (None, None), 1),
    "cross": (geometry.cross, (3, 3), 3),
    "rotate": (geometry.rotate, (4, 3), 3),
    "multiply": (geometry.multiply, (4, 4), 4),
    "conjugate": (geometry.conjugate, (4,), 4),
    "positive": (geometry.positive, (4,), 4),
}


class _FormulaCompiler(Compiler):
    def formula(self, text: str) -> Term:
        if len(text) > MAX_LENGTH:
            raise ValueError(f"a formula may have at most {MAX_LENGTH} characters")
        try:
            return self._term(ast.parse(" ".join(text.split()), mode="eval").body)
        except (SyntaxError, RecursionError, MemoryError, OverflowError):
            raise ValueError(f"cannot read the formula '{text}'") from None

    def _term(self, node: ast.expr) -> Term:
        if isinstance(node, ast.List) and node.elts:
            parts, sizes = zip(*map(self._term, node.elts), strict=True)
            return (lambda x: np.concatenate([part(x) for part in parts], axis=1)), sum(sizes)
        if isinstance(node, ast.Call) and node.args and not node.keywords:
            if (name := ast.unparse(node.func)) not in _FUNCTIONS:
                raise ValueError(unknown("function", name, _FUNCTIONS))
            function, takes, gives = _FUNCTIONS[name]
            parts, sizes = zip(*map(self._term, node.args), strict=True)
            if list(sizes) != (wanted := [size or sizes[0] for size in takes]):
                raise ValueError(f"'{ast.unparse(node)}' has arguments of sizes {list(sizes)}, not {wanted}")
            return (lambda x: function(*(part(x) for part in parts))), gives or sizes[0]
        return super()._term(node)


class Formulas:
    """Computes a profile's derived `features`, and its `goal`, from the measured features.

    Building one raises `ValueError`, with the cause, for a formula that does not compile.

    Attributes:
        layout: The measured features, then the derived ones.
    """

    def __init__(self, measured: Sequence[tuple[str, int]], derived: Mapping[str, str], goal: str | None) -> None:
        names, sizes = [name for name, _ in measured] + list(derived), dict(measured)
        self._terms = []
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"the feature '{name}' is defined twice")
        for name, text in derived.items():
            try:
                term, sizes[name] = _FormulaCompiler(Layout(sizes)).formula(text)
            except ValueError as error:
                raise ValueError(f"features.{name}: {error}") from None
            self._terms.append(term)
        self.layout = Layout(sizes)
        self._goal = None if goal is None else compile_predicate(goal, self.layout)

    def complete(self, measured: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        """Every feature (size,), from the measured ones in order."""
        row = np.concatenate(measured)[None]
        with np.errstate(all="ignore"):
            for term in self._terms:
                row = np.concatenate([row, term(row)], axis=1)
        return {name: values[0] for name, values in self.layout.split(row).items()}

    def achieved(self, features: Mapping[str, np.ndarray]) -> bool | None:
        """Whether the profile's `goal` holds for `features`, or None if it has no goal."""
        return None if self._goal is None else bool(self._goal(np.concatenate(list(features.values()))[None])[0])
