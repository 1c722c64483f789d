"""Proposes a retrained skill, and if it goes live, has the robot run one episode with it.

With `ros2 launch skill_marshal bringup.launch.py` running:

    python examples/propose_and_run.py skills/demo/better.safetensors peg_in_hole/reach peg_in_hole
"""

import argparse
import getpass
import sys

from skill_marshal_core import MarshalError
from skill_marshal_ros.client import Client


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", help="the candidate ECM, which is uploaded")
    parser.add_argument("skill", help="the skill that it would replace")
    parser.add_argument("composition", help="what the robot then runs")
    parser.add_argument("--namespace", default="")
    given = parser.parse_args()

    with Client(given.namespace) as client:
        decision = client.verdict(client.propose(given.skill, given.file, actor=getpass.getuser()))
        print(decision.reason)
        # An accept may still wait for a person, or for a pause to end.
        if not decision.activated:
            return 1
        client.wait_for_generation(decision.generation)
        episode = client.execute(given.composition)
        print(f"generation {episode.generation}: {episode.outcome} after {episode.steps} steps")
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except MarshalError as error:
        sys.exit(f"{error.code.name}: {error}")
