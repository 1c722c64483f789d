"""Reads an outcomes file, as a program or a spreadsheet saved it."""

from __future__ import annotations

import csv
import functools
import io
import json
import math
import re
import unicodedata
from collections import Counter, defaultdict
from pathlib import Path

from skill_marshal_core.errors import Code, MarshalError, unknown
from skill_marshal_core.files import read_file
from skill_marshal_core.study.cells import EXPERIMENTS, Cell
from skill_marshal_core.study.outcomes import Outcomes, Rows

OUTCOMES = "outcomes.csv"
COLUMNS = ("task", "experiment", "primary", "alternative", "phases", "episode_seed", "success", "reward")
_NEEDED = COLUMNS[:-1]
_MAX_BYTES = 1 << 30
_TITLE_LINES = 100
_FLAGS = {"1": 1, "1.0": 1, "true": 1, "yes": 1, "0": 0, "0.0": 0, "false": 0, "no": 0}


def read_outcomes(path: Path) -> list[Outcomes]:
    """Reads a CSV file of episodes, and returns one `Outcomes` for each task in it."""
    content = read_file(path, _MAX_BYTES)
    try:
        lines = io.StringIO(content.decode(json.detect_encoding(content)), newline=None).readlines()
        return [Outcomes(task, cells) for task, cells in _read_table(lines).items()]
    except UnicodeDecodeError:
        raise MarshalError(Code.BAD_FILE, f"{path} is not text in UTF-8 or UTF-16; save it as 'CSV UTF-8'") from None
    except (ValueError, csv.Error) as error:
        raise MarshalError(Code.BAD_FILE, f"{path}: {error}") from None


def _read_table(lines: list[str]) -> dict[str, dict[Cell, Rows]]:
    start, delimiter, header = _find_header(lines)
    table, rows = (
        _Table(decimal_comma=delimiter != ","),
        csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True),
    )
    for row in rows:
        row = [field.strip() for field in row]
        if not any(row) or (row[0][:1].casefold() == header[0][:1] and _column_names(row) == header):
            continue
        try:
            if any(row[len(header) :]):
                raise ValueError(f"it has {len(row)} fields, and the header {len(header)}")
            table.add(defaultdict(str, zip(header, row, strict=False)))
        except ValueError as error:
            raise ValueError(f"line {start + rows.line_num}: {error}") from None
    if not table.tasks:
        raise ValueError("there are no episodes under the header")
    return table.respelled()


def _column_names(row: list[str]) -> list[str]:
    return [re.sub(r"[\s-]+", "_", field.strip().casefold()) for field in row]


def _find_header(lines: list[str]) -> tuple[int, str, list[str]]:
    """The line that names the most columns: its position, its delimiter and its names."""
    candidates = [
        (number, delimiter, _column_names(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))))
        for number, line in enumerate(lines[:_TITLE_LINES] or [""])
        for delimiter in ",;\t"
    ]
    number, delimiter, header = max(candidates, key=lambda candidate: len(set(candidate[2]) & set(_NEEDED)))
    if missing := [name for name in _NEEDED if name not in header]:
        cause = "there is no header" if len(missing) == len(_NEEDED) else f"the header lacks {', '.join(missing)}"
        raise ValueError(f"{cause}; expected the columns {','.join(COLUMNS)}")
    if repeated := [name for name in (*COLUMNS, "program") if header.count(name) > 1]:
        raise ValueError(f"the header has the column '{repeated[0]}' twice")
    return number, delimiter, header


class _Table:
    """Collects a file's rows by task and cell. A label is matched in any case, and shown as most cells spell it."""

    def __init__(self, decimal_comma: bool) -> None:
        self.tasks: dict[str, dict[Cell, Rows]] = defaultdict(dict)
        self._spellings: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        self._decimal_comma = decimal_comma
        self._decimal_marks: set[str] = set()
        self._place = functools.cache(self._find_place)

    def add(self, row: dict[str, str]) -> None:
        cell, rows = self._place(*(row[name] for name in COLUMNS[:5]), row["program"])
        if not (whole := re.fullmatch(r"(\d+)([.,]0)?", row["episode_seed"])):
            raise ValueError(f"episode_seed is '{row['episode_seed']}'; expected a whole number, in digits only")
        if (success := _FLAGS.get(row["success"].casefold().replace(",", "."))) is None:
            raise ValueError(f"success is '{row['success']}'; valid choices: 1, 0, true, false, yes, no")
        if (seed := int(whole[1])) in rows.episodes:
            raise ValueError(f"seed {seed} is given twice for the cell {cell}")
        rows.episodes[seed] = success, self._reward(row["reward"])

    def respelled(self) -> dict[str, dict[Cell, Rows]]:
        usual = {label: spellings.most_common(1)[0][0] for label, spellings in self._spellings.items()}

        def respell(cell: Cell) -> Cell:
            phases = frozenset(usual["phase", name] for name in cell.phases)
            return Cell(cell.experiment, usual["version", cell.primary], usual["version", cell.alternative], phases)

        return {
            usual["task", t]: {respell(cell): rows for cell, rows in cells.items()} for t, cells in self.tasks.items()
        }

    def _find_place(
        self, task: str, experiment: str, primary: str, alternative: str, phases: str, program: str
    ) -> tuple[Cell, Rows]:
        if (kind := experiment.casefold()) not in EXPERIMENTS:
            raise ValueError(unknown("experiment", experiment, EXPERIMENTS))
        swapped = frozenset(self._label("phase", name) for name in phases.split("+") if phases)
        if kind != "subset" and len(swapped) != 1:
            raise ValueError(f"phases is '{phases}', but a row of the {kind} experiment names one phase")
        if kind == "atomic":
            primary, alternative = primary or alternative, alternative or primary
        cell = Cell(kind, self._label("version", primary), self._label("version", alternative), swapped)
        if kind == "atomic" and cell.primary != cell.alternative:
            raise ValueError(f"an atomic row is of one version, but this has {primary} and {alternative}")
        rows = self.tasks[self._label("task", task)].setdefault(cell, Rows(program, {}))
        if rows.program != program:
            raise ValueError(f"the cell {cell} has two programs, '{rows.program}' and '{program}'")
        return cell, rows

    def _label(self, kind: str, text: str) -> str:
        if not (text := text.strip()):
            raise ValueError(f"a {kind} is left empty")
        key = unicodedata.normalize("NFKC", text).casefold()
        self._spellings[kind, key][text] += 1
        return key

    def _reward(self, text: str) -> float:
        """Parses a reward. An empty field gives NaN."""
        self._decimal_marks.update(mark for mark in ".," if mark in text)
        if len(self._decimal_marks) > 1:
            raise ValueError(f"reward is '{text}', so rewards have both '.' and ','; use one, and no thousands marks")
        try:
            reward = float((text.replace(",", ".") if self._decimal_comma else text) or "nan")
        except ValueError:
            reward = math.nan
        if text and not math.isfinite(reward):
            raise ValueError(f"reward is '{text}'; expected a finite number such as 12.5")
        return reward
