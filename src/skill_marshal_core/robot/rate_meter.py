"""Measures the rate at which a robot really takes an episode's control steps."""

from __future__ import annotations

TOLERANCE = 0.2
"""The share by which a rate may differ from the task's."""
_SETTLED_STEPS, _SETTLED_SECONDS = 5, 1.0


class RateMeter:
    """The mean rate of one episode, to compare with the `wanted` rate of its task. Rates are in Hz."""

    def __init__(self, wanted: float) -> None:
        self._wanted = wanted
        self._steps, self._first, self._last = 0, 0.0, 0.0

    def step(self, seconds: float) -> None:
        """Counts an observation that was read at this time."""
        if not self._steps:
            self._first = seconds
        self._steps, self._last = self._steps + 1, seconds

    @property
    def rate(self) -> float | None:
        """None until time has passed between two observations."""
        return (self._steps - 1) / (self._last - self._first) if self._last > self._first else None

    @property
    def is_settled(self) -> bool:
        """Whether it has seen enough to judge an episode that still runs."""
        return self._steps > _SETTLED_STEPS and self._last - self._first >= _SETTLED_SECONDS

    def complaint(self) -> str:
        """Says that the rate is not the task's. Empty if it is, or is not known."""
        if (rate := self.rate) is None or abs(rate - self._wanted) <= TOLERANCE * self._wanted:
            return ""
        return (
            f"the control rate is {rate:.1f} Hz, but the skills were probed at their task's {self._wanted:g} Hz; "
            "have the robot publish its observations at that rate"
        )
