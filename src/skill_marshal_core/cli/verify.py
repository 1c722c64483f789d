"""`skill-marshal verify`, which checks a fast engine against a reference engine on the same seeds."""

from __future__ import annotations

from typing import Annotated, Any

import numpy as np
import typer

from skill_marshal_core.api.lookup import find_program, find_task
from skill_marshal_core.cli.options import AtomicOption, EngineOption, JsonOption, LibraryOption, WorkersOption
from skill_marshal_core.cli.output import EXIT_REJECT, emit, progress_bars
from skill_marshal_core.errors import Code, MarshalError, unknown
from skill_marshal_core.evaluation.evidence import broken_reason
from skill_marshal_core.sim.engines import Engines
from skill_marshal_core.sim.progress import counting
from skill_marshal_core.tasks.driver import Driver
from skill_marshal_core.tasks.experts.expert import Expert
from skill_marshal_core.tasks.simulators import SIMULATORS

_REFERENCES = ("stock", "native")


def verify(
    composition: Annotated[str, typer.Argument(help="A composition's name or YAML file, or else a task's.")],
    atomic: AtomicOption = None,
    expert: Annotated[bool, typer.Option("--expert", help="Let the task's noisy expert drive alone.")] = False,
    engine: EngineOption = "auto",
    against: Annotated[str, typer.Option(help="The engine whose outcomes are the reference.")] = "stock",
    episodes: Annotated[int, typer.Option(min=1, max=10**7, help="How many to run on each engine.")] = 50,
    step_episodes: Annotated[int, typer.Option(min=1, help="How many of them to compare step by step.")] = 3,
    first_seed: Annotated[int, typer.Option(min=0, max=2**62, help="Seeds count up from this.")] = 10_000,
    workers: WorkersOption = 0,
    library: LibraryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check that a fast engine agrees with stock robosuite. Exits 1 if it does not."""
    if against not in _REFERENCES:
        raise MarshalError(Code.BAD_PARAMETER, unknown("reference engine", against, _REFERENCES))
    if expert and atomic is not None:
        raise MarshalError(Code.BAD_PARAMETER, "give --atomic or --expert, not both")
    driver: Driver = (
        Expert(find_task(composition, library), noisy=True) if expert else find_program(composition, atomic, library)
    )
    if SIMULATORS[simulator := driver.task.simulator].engine:
        cause = f"{composition} runs only in its own {simulator} environment, so there is no second engine to compare"
        raise MarshalError(Code.BAD_PARAMETER, f"nothing to verify: {cause}; 'probe' checks that its seeds repeat")
    seeds = first_seed + np.arange(episodes)
    with Engines(workers) as engines, progress_bars() as report:
        tested, why = engines.choose(engine, driver.task, episodes)
        if tested.name in ("stock", against):
            raise MarshalError(Code.BAD_PARAMETER, f"nothing to verify: {composition} runs on {tested.name}, as {why}")
        # These need the simulator, which `choose` has just found.
        from skill_marshal_core.bench import agreement, one_step

        results = []
        for each in (tested, engines.choose(against, driver.task, episodes).engine):
            results.append(each.run(driver, seeds, counting(report, each.name, episodes)))
            if reason := broken_reason(composition, results[-1]):
                raise MarshalError(Code.BAD_WEIGHTS, reason)
        followed = seeds[:step_episodes]
        errors = one_step.step_errors(driver, followed, tested.name, counting(report, "steps", len(followed)))

    pairs = agreement.Agreement(results[0].success, results[1].success)
    faults = agreement.disagreements(pairs, errors, tested.name)
    columns = {"joints": errors.joints, "poses": errors.poses, "features": errors.features.max(axis=1)}
    columns |= {"reward": errors.reward} if errors.rewarded else {}
    data = {
        "composition": composition,
        "engine": tested.name,
        "against": against,
        "agrees": not faults,
        "disagreements": faults,
        "episodes": episodes,
        "first_seed": first_seed,
        "successes": results[0].successes,
        "reference_successes": results[1].successes,
        "difference": (pairs.gained - pairs.lost) / episodes,
        "confidence": agreement.CONFIDENCE,
        "interval": pairs.interval,
        "share_differing": (pairs.gained + pairs.lost) / episodes,
        "seeds_differing": seeds[pairs.outcomes != pairs.reference].tolist(),
        "one_step": {
            "steps": len(errors.joints),
            "tolerance": agreement.TOLERANCES[tested.name].error,
            "share_within": agreement.close_share(errors, tested.name),
            "flags_differing": int(errors.flags.sum()),
            "errors": {
                name: {"median": float(np.median(values)), "max": float(values.max())}
                for name, values in columns.items()
            },
        },
    }
    emit(as_json, data, _describe(data))
    if faults:
        raise typer.Exit(EXIT_REJECT)


def _describe(data: dict[str, Any]) -> str:
    engine, against, step, (low, high) = data["engine"], data["against"], data["one_step"], data["interval"]
    rates = [data[key] / data["episodes"] for key in ("successes", "reference_successes")]
    verdict = f"agrees with {against}" if data["agrees"] else f"disagrees: {'; '.join(data['disagreements'])}"
    lines = [
        f"{data['composition']}, {data['episodes']} seeds: {engine} {rates[0]:.1%}, {against} {rates[1]:.1%}",
        f"difference: {100 * data['difference']:+.1f} points, "
        f"{data['confidence']:.0%} interval {100 * low:+.1f} to {100 * high:+.1f}",
        f"seeds that differ: {len(data['seeds_differing'])} ({data['share_differing']:.1%})",
        f"one step from stock's state, {step['steps']} times: {step['share_within']:.1%} within {step['tolerance']:g}, "
        f"{step['flags_differing']} success flags differ",
        *(f"  {name:<9}median {size['median']:.1e}, most {size['max']:.1e}" for name, size in step["errors"].items()),
        f"{engine} {verdict}",
    ]
    return "\n".join(lines)
