import pytest

from skill_marshal_core.errors import Code
from support import refusal

ALONE = {"reach": {"7": 9, "007": 2}, "lift": {"7": 5, "007": 6}}


@pytest.fixture
def lines(table):
    return table(ALONE)


def with_field(lines, column, change):
    rows = [line.split(",") for line in lines[1:]]
    return lines[:1] + [",".join([*row[:column], change(row[column]), *row[column + 1 :]]) for row in rows]


SAVED = {
    "a byte-order mark": lambda lines: "\r\n".join(lines).encode("utf-8-sig"),
    "tabs in UTF-16": lambda lines: "\r\n".join(lines).replace(",", "\t").encode("utf-16"),
    "semicolons and decimal commas": lambda lines: [line.replace(",", ";").replace(".", ",") for line in lines],
    "other case": lambda lines: with_field([lines[0].upper().replace("_", " "), *lines[1:]], 1, str.title),
    "one label in other case": lambda lines: [lines[0], lines[1].upper(), *lines[2:]],
    "TRUE and FALSE": lambda lines: with_field(lines, 6, {"1": "TRUE", "0": "FALSE"}.get),
    "a title and empty rows": lambda lines: ['"Our task, 2026', "", *lines[:5], ",,,", "  ", *lines[5:], ""],
    "spaces and quotes": lambda lines: [", ".join(f'"{field}"' for field in line.split(",")) for line in lines],
    "columns in reverse": lambda lines: [",".join(["note", *line.split(",")[::-1], ""]) for line in lines],
    "rows in reverse": lambda lines: lines[:1] + lines[:0:-1],
    "two files joined": lambda lines: [*lines[:30], lines[0], *lines[30:]],
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_gives_the_same_result(analyzed, lines, form):
    plain, saved = analyzed(lines), analyzed(SAVED[form](lines))
    assert plain["tasks"]["toy"]["atomic"]["reach"]["007"]["successes"] == 2
    assert saved["selectors"] == plain["selectors"]
    for part in ("atomic", "dominant"):
        assert saved["tasks"]["toy"][part] == plain["tasks"]["toy"][part]


CELL = "paired (primary 7, alternative 007, phases lift)"
ROW = "toy,paired,7,007,lift,3,1,1.5"


@pytest.mark.parametrize(
    ("instead", "cause"),
    [
        ("", f"the cell {CELL} lacks seed 3"),
        (f"{ROW}\n{ROW.replace(',3,', ',99,')}", f"the cell {CELL} has seed 99, which others lack"),
        (f"{ROW}\n{ROW}", f"line 96: seed 3 is given twice for the cell {CELL}"),
        ("toy,paired,7,007,lift,3,,1.5", "line 95: success is ''"),
        ("toy,paired,7,007,lift,3,0.5,1.5", "success is '0.5'"),
        ("toy,paired,7,007,lift,3.5,1,1.5", "episode_seed is '3.5'"),
        ("toy,paired,7,007,lift,3,1,nan", "reward is 'nan'"),
        ("toy,paired,7,007,lift,3,1,", f"lacks the reward of seed 3 in the cell {CELL}"),
        ("toy,paired,7,007,lift,3,1,1,5", "it has 9 fields"),
        ('toy,paired,7,007,lift,3,1,"1,500"', "both '.' and ','"),
        ("toy,pared,7,007,lift,3,1,1.5", "did you mean 'paired'"),
        ("toy,paired,7,,lift,3,1,1.5", "a version is left empty"),
        ("toy,paired,7,007,lift+reach,3,1,1.5", "names one phase"),
        ("toy,atomic,7,007,lift,3,1,1.5", "is of one version"),
        (f"{ROW}\ntoy,subset,7,007,lift,3,1,1.5", "lacks the cell subset (primary 7, alternative 007, phases none)"),
    ],
)
def test_a_faulty_row_is_named(analyzed, lines, instead, cause):
    lines[lines.index(ROW)] = instead
    assert cause in refusal(Code.BAD_FILE, analyzed, lines)


def test_a_missing_cell_or_matrix_is_named(analyzed, lines):
    assert f"lacks the cell {CELL}" in refusal(Code.BAD_FILE, analyzed, [x for x in lines if ROW[:22] not in x])
    task = analyzed([line for line in lines if not ("paired" in line and "lift" in line)])["tasks"]["toy"]
    assert task["updates"] == 2 and any("no paired cells for lift" in note for note in task["notes"])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "there is no header"),
        (b"task,experiment,primary,alternative,phases,success\n", "the header lacks episode_seed"),
        (b"task,experiment,primary,alternative,phases,episode_seed,success\n", "no episodes"),
        ("tâche,été".encode("cp1252"), "save it as 'CSV UTF-8'"),
    ],
)
def test_a_file_with_no_table_is_refused(analyzed, content, cause):
    assert cause in refusal(Code.BAD_FILE, analyzed, content)


def test_with_no_rewards_there_is_no_reward_oracle(analyzed, lines):
    naive = analyzed([line.rsplit(",", 1)[0] for line in lines])["selectors"]["naive"]
    assert naive["match_reward"] is None
    assert naive["match_strict"] == analyzed(lines)["selectors"]["naive"]["match_strict"]
