"""What a robot and the governor tell each other. The robot reports once a second and at any news, and is answered."""

from __future__ import annotations

from pydantic import Field

from skill_marshal_core.library.records import EpisodeRecord, Record
from skill_marshal_core.schema import Name

SILENT_SECONDS = 5.0
"""After this long with no word, either side takes the other to be out of touch."""


class RobotState(Record):
    """The generation that the robot's next episode will run, and why a newer one is not loaded.

    Attributes:
        loading: How far a large release has come.
        warning: How its software differs from that which its release was probed with.
    """

    generation: int
    load_error: str = ""
    loading: str = ""
    warning: str = ""

    def __str__(self) -> str:
        return "; ".join(filter(None, [f"generation {self.generation}", self.load_error, self.loading, self.warning]))


class TurnRequest(Record):
    """Asks which release the next episode of a composition on trial is to run.

    Attributes:
        key: Stays the same until the robot has begun the turn that it gets for it.
        generation: The live release that it holds the candidate beside.
    """

    key: str = Field(max_length=100)
    trial: str
    composition: str
    generation: int


class Report(Record):
    """A robot's word to the governor.

    Attributes:
        session: Tells one start of a scheduler from another, and so two robots with one id.
        number: Rises with each report.
        trials: Those whose candidate it has loaded, and `trial_error` why another is not.
        episode: The oldest that the governor has yet to record.
    """

    robot: Name
    session: str = Field(max_length=100)
    number: int
    state: RobotState
    trials: tuple[str, ...] = ()
    trial_error: str = ""
    episode: EpisodeRecord | None = None
    request: TurnRequest | None = None


class Permit(Record):
    """Lets a robot run one episode of a trial, under the id `episode`."""

    episode: str
    is_candidate: bool


class Reply(Record):
    """The governor's answer to the report of that `session` and `number`.

    Attributes:
        rolled_back: The generation that the latest rollback made, or 0.
        pinned: The generation that the robot is pinned to, which no rollback has touched; or 0.
        shares_id: Another robot reports under the same id.
        settled: The id of the report's episode, once that is recorded or refused for good.
        refusal: Why it was not recorded.
    """

    session: str
    number: int
    rolled_back: int
    pinned: int
    shares_id: bool
    settled: str = ""
    refusal: str = ""
    permit: Permit | None = None
