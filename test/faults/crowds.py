"""Many proposals at once, and many swaps in a row."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

from faults import release
from faults.audit import authors, live_generation, read, wait_for_verdicts
from faults.nodes import NODES
from faults.rig import PATIENCE, answer, require, within
from skill_marshal_core.api.connection import submit

MAX_GROWTH = 5.0
"""MB that a process may gain over the swaps."""


def burst(rig, skills):
    """One proposal for each of `skills`, all sent before the first reply is awaited."""
    if spares := set(skills) - set(release.SKILLS) - {skill for (skill,) in _skills(rig)}:
        submit(rig.nodes.library, release.adoption(sorted(spares)))
    futures = [rig.offer([skill]) for skill in skills]
    within(PATIENCE, lambda: all(future.done() for future in futures))
    taken = sum(future.done() and not future.result().code for future in futures)
    require(taken == len(skills), f"{len(skills) - taken} of {len(skills)} proposals were not acknowledged")
    wait_for_verdicts(rig)


def swaps(rig, count):
    """Each swap changes both skills, and reaches the scheduler before the next is proposed.

    As many dry runs come first. They fill the governor's DDS histories, 1,000 deep, which would pass for a leak.
    """
    for _ in range(count // 10):
        offers = [rig.offer(selector="freeze") for _ in range(10)]
        answer(offers[-1], PATIENCE)
    wait_for_verdicts(rig)
    done, episodes, memory = threading.Event(), [], {name: [] for name in (*NODES, "worker")}

    # A reset holds two of robosuite's models for a moment, so the simulated robot is weighed between episodes.
    at_rest = [rig.nodes.memory("sim_robot")]

    def work():
        while not done.is_set():
            episodes.append(rig.run_episode())
            at_rest.append(rig.nodes.memory("sim_robot"))

    with ThreadPoolExecutor(1) as pool:
        robot, first = pool.submit(work), live_generation(rig)
        try:
            for number in range(1, count + 1):
                rig.propose()
                rig.client.wait_for_generation(first + number)
                for name, sizes in memory.items():
                    sizes.append(at_rest[-1] if name == "sim_robot" else rig.nodes.memory(name))
        finally:
            done.set()
        robot.result()

    releases = {number: json.loads(body) for number, body in read(rig, "SELECT generation, body FROM releases")}
    for generation, seen in episodes:
        require(seen == authors(releases[generation]), f"generation {generation} was commanded by {seen}")
    # Garbage comes and goes, so it is the troughs that are compared.
    fifth = count // 5
    growth = {name: min(sizes[-fifth:]) - min(sizes[fifth : 2 * fifth]) for name, sizes in memory.items()}
    for name, gained in growth.items():
        course = [round(size) for size in memory[name][:: max(count // 20, 1)]]
        require(gained < MAX_GROWTH, f"{name} grew by {gained:.1f} MB, through {course}")
    grown = ", ".join(f"`{name}` {size:+.1f}" for name, size in growth.items())
    return (
        f"{len(episodes)} episodes ran during the swaps. From the second fifth of the swaps to the last, the least "
        f"resident memory changed by these MB: {grown}."
    )


def _skills(rig):
    return read(rig, "SELECT key FROM releases, json_each(body, '$.ecms')")
