"""Pages on one recorded episode: its features against the simulated ranges, and its actions against a candidate's."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from skill_marshal_core.bridge.ranges import Ranges
from skill_marshal_core.composition.holding import hold_action
from skill_marshal_core.ecm.format import Ecm
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.policies.policy import Policy
from skill_marshal_core.policies.surroundings import Surroundings
from skill_marshal_core.report.output import save_page
from skill_marshal_core.report.plots import LIMIT, NEW, OLD, new_figure, to_svg
from skill_marshal_core.robot.recording import Recording


class Excursion(NamedTuple):
    """One value of a feature that left its simulated range, first at `step` and in `steps` of them in all."""

    feature: str
    step: int
    phase: str
    steps: int
    furthest: float
    low: float
    high: float

    def __str__(self) -> str:
        return (
            f"{self.feature} is outside {self.low:.4g} to {self.high:.4g} in {self.steps} steps, from step {self.step} "
            f"in {self.phase}, as far as {self.furthest:.4g}"
        )


class Difference(NamedTuple):
    """How a candidate's actions differ from the recorded ones in a phase, and where they differ most."""

    phase: str
    steps: int
    mean: float
    largest: float
    step: int
    action: int

    def __str__(self) -> str:
        if not self.largest:
            return f"{self.phase}, {self.steps} steps: the actions are the same"
        return (
            f"{self.phase}, {self.steps} steps: the actions differ by {self.mean:.3g} on average, and most at step "
            f"{self.step}, by {self.largest:.3g} in action[{self.action}]"
        )


def plot_against_ranges(recording: Recording, ranges: Ranges, path: Path) -> list[Excursion]:
    """Writes the page, and returns the excursions, the earliest first."""
    excursions, plots, phases = [], {}, recording.phases
    for name, seen in ranges.features.items():
        absent = np.full(len(seen.low), np.nan)
        given = (step.features.get(name, absent) for step in recording.steps)
        values = np.array([each if each.shape == absent.shape else absent for each in given]).reshape(-1, len(absent))
        for index, (line, low, high) in enumerate(zip(values.T, seen.low, seen.high, strict=True)):
            label, outside = (
                name if len(absent) == 1 else f"{name}[{index}]",
                np.nan_to_num(abs(line - line.clip(low, high))),
            )
            figure, axes = _step_axes(recording, label)
            axes.axhspan(low, high, color=OLD, alpha=0.25, linewidth=0, label="simulated range")
            axes.plot(line, color=NEW, label="robot")
            if len(steps := np.flatnonzero(outside)):
                axes.plot(steps, line[steps], ".", color=LIMIT, label="outside")
                first, furthest = int(steps[0]), float(line[outside.argmax()])
                excursions.append(Excursion(label, first, phases[first], len(steps), furthest, low, high))
            plots[label] = to_svg(figure)
    excursions.sort(key=lambda each: each.step)
    in_order = {each.feature: plots[each.feature] for each in excursions} | plots
    notes = list(map(str, excursions)) or ["Every feature stayed within its simulated range"]
    _save(path, recording, f"Against the ranges of {ranges.episodes} simulated episodes", notes, in_order)
    return excursions


def compare_actions(recording: Recording, skill: str, candidate: Ecm, path: Path) -> list[Difference]:
    """Feeds `candidate` the observations that `skill` was given, and writes a page on where the actions differ."""
    recorded, proposed = _both_actions(recording, skill, candidate)
    gaps, phases, differences, plots = abs(proposed - recorded), np.array(recording.phases), [], {}
    acted = ~np.isnan(recorded).any(axis=1)
    if not acted.any():
        raise MarshalError(Code.BAD_PARAMETER, f"'{skill}' did not act in this episode")
    if np.isnan(gaps[acted]).any():
        raise MarshalError(
            Code.BAD_WEIGHTS, f"the candidate gives NaN at step {np.argmax(acted & np.isnan(gaps).any(axis=1))}"
        )
    for phase in dict.fromkeys(phases[acted].tolist()):
        steps = np.flatnonzero(acted & (phases == phase))
        row, index = map(int, np.unravel_index(gaps[steps].argmax(), gaps[steps].shape))
        mean, largest = float(gaps[steps].mean()), float(gaps[steps].max())
        differences.append(Difference(phase, len(steps), mean, largest, int(steps[row]), index))
    for index in np.argsort(-gaps[acted].max(axis=0), kind="stable"):
        figure, axes = _step_axes(recording, f"action[{index}]")
        axes.plot(recorded[:, index], color=OLD, label="on the robot")
        axes.plot(proposed[:, index], color=NEW, label="candidate")
        plots[f"action[{index}]"] = to_svg(figure)
    _save(path, recording, f"What {candidate.id[:12]} would have done as {skill}", list(map(str, differences)), plots)
    return differences


def _both_actions(recording: Recording, skill: str, ecm: Ecm) -> tuple[np.ndarray, np.ndarray]:
    """The recorded actions and those of `ecm`, each (steps, size), with NaN where `skill` did not act."""
    composition, steps = recording.heading.composition, recording.steps
    task, own = composition.task, {phase.name: phase for phase in composition.phases if phase.skill == skill}
    recorded, proposed = np.full((2, len(steps), task.action_size), np.nan)
    policy, previous = Policy(ecm, np.arange(ecm.input_size)), np.full((1, task.action_size), np.nan)
    around = Surroundings(np.array([recording.ending["seed"]]), np.zeros(1, int), previous=previous)
    if policy.planner:
        policy.planner.verify()
    for number, (step, phase) in enumerate(zip(steps, recording.phases, strict=True)):
        if step.action is None:
            continue
        if phase in own:
            if lacking := [name for name in ecm.contract.features if name not in {**step.features, **step.images}]:
                raise MarshalError(
                    Code.CONTRACT_MISMATCH, f"the candidate reads '{lacking[0]}', which the robot did not send"
                )
            if step.entered:
                run = policy.start(around, hold_action(task, own[phase]) if ecm.contract.delay else None)
            around.steps[0], around.images = number, lambda name, _, step=step: step.images[name][None]  # type: ignore[misc]
            seen = np.concatenate([[], *(step.features[name] for name in ecm.contract.state_features)])
            run.act(seen[None], np.ones(1, bool), proposed[number, None])
            recorded[number] = step.action
        previous[0] = step.action
    return recorded, proposed


def _step_axes(recording: Recording, label: str) -> tuple[Any, Any]:
    """A figure with the steps along it, and the start of each phase marked."""
    figure, axes = new_figure()
    figure.set_size_inches(3.3, 2.3)
    for number, step in enumerate(recording.steps):
        if step.entered:
            axes.axvline(number, color=OLD, linewidth=0.5)
            axes.annotate(step.entered, (number, 1), xycoords=("data", "axes fraction"), rotation=90, va="top", size=7)
    axes.set_xlabel("step")
    axes.set_ylabel(label, parse_math=False)
    return figure, axes


def _save(path: Path, recording: Recording, title: str, notes: list[str], plots: Mapping[str, str]) -> None:
    save_page(path, "episode.html", recording=recording, title=title, notes=notes, plots=plots.values())
