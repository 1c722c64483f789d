"""The progress of a sequential test, which `status` shows without loading what runs it."""

from __future__ import annotations

from skill_marshal_core.library.records import Record


class Interim(Record):
    """Where a running `certified` test stands, in the comparison that looks furthest from its end.

    Attributes:
        reference: The successes of what the candidate is compared with, in `pairs` episodes.
        interval: Of the difference in success, candidate minus reference, as fractions.
        more_pairs: An estimate of the pairs still to come, within the budget.
    """

    subject: str
    against: str
    pairs: int
    reference: int
    candidate: int
    interval: tuple[float, float]
    more_pairs: int

    def __str__(self) -> str:
        low, high = (100 * end for end in self.interval)
        return (
            f"{self.subject} after {self.pairs} pairs: the candidate has {self.candidate} successes, "
            f"the {self.against} {self.reference}; interval {low:+.1f} to {high:+.1f} points; "
            f"about {self.more_pairs} more pairs"
        )
