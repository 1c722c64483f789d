"""The features that a profile derives from the measured ones, and its goal."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from skill_marshal_core.tasks.features import Layout
from skill_marshal_core.tasks.formulas import compile_formula
from skill_marshal_core.tasks.predicates import compile_predicate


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
                term, sizes[name] = compile_formula(text, Layout(sizes))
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
