"""Our YAML reader, against PyYAML's own."""

import contextlib

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.schema import parse_yaml
from skill_marshal_core.strict_yaml import MAX_YAML_DEPTH, MAX_YAML_VALUES
from support import refusal

SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=8)
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=4), inner), max_leaves=8
)
PIECES = [
    *("a", "b", "1", "0x", "1:2", "2025-02-30", "~", "=", "<<", ": ", "- ", "? ", "\n", "  ", "\t", "#", "|", "---"),
    *"[]{},\"'",
    *("&x ", "*x ", "&y ", "*y ", '"\\ud800"', '"\\UFFFFFFFF"', "\0", "\ufeff", "%YAML 9.9\n"),
    *(f"!!{tag} " for tag in ("int", "float", "bool", "timestamp", "binary", "set", "omap", "map", "python/name:id")),
]


@given(st.dictionaries(st.text(max_size=4), VALUES), st.booleans(), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
@settings(max_examples=50)
def test_what_was_written_is_read_back(data, flow, encoding):
    # An object that stands twice is written as an anchor and an alias.
    document = {"first": data, "again": [data]}
    assert parse_yaml(yaml.safe_dump(document, default_flow_style=flow).encode(encoding), "file") == document


@given(st.lists(st.sampled_from(PIECES), max_size=8).map(lambda pieces: "key: " + "".join(pieces)) | st.binary())
@settings(max_examples=600)
def test_anything_is_read_as_pyyaml_reads_it_or_is_refused_by_name(text):
    try:
        data = parse_yaml(text, "file")
    except MarshalError as error:
        assert error.code == Code.BAD_CONFIG and error.message.encode().startswith(b"file")
    else:
        assert data == yaml.safe_load(text)


@given(st.integers(1, 40), st.integers(0, 40))
@settings(max_examples=40)
def test_nesting_is_counted_through_aliases(inner, outer):
    text = f"a: &a {'[' * inner}{']' * inner}\nb: {'[' * outer}*a{']' * outer}"
    too_deep = 1 + outer + inner > MAX_YAML_DEPTH
    with pytest.raises(MarshalError, match="levels of nesting") if too_deep else contextlib.nullcontext():
        parse_yaml(text, "file")


def test_values_are_counted_with_aliases_written_out():
    def document(extra):
        return f"a: &a [{'0,' * 98}]\nb: [{'*a,' * 200}{'0,' * extra}]"

    room = MAX_YAML_VALUES - 4 - 201 * 99
    assert len(parse_yaml(document(room), "file")["b"]) == 200 + room
    assert "line 2: over the limit of 20,000" in refusal(Code.BAD_CONFIG, parse_yaml, document(room + 1), "file")


@pytest.mark.parametrize("number", ["050", "-010", "1:30", "1:30.5"])
def test_a_number_is_not_read_in_base_8_or_60(number):
    assert f"'{number}' would be read in base" in refusal(Code.BAD_CONFIG, parse_yaml, f"steps: {number}", "file")
    assert parse_yaml(f"a: '{number}'\nb: [0, 0.5, -0, 50]", "file") == {"a": number, "b": [0, 0.5, 0, 50]}


def test_a_merged_key_may_be_overridden_and_a_plain_one_may_not():
    text = "a: &a {x: 1}\nb: [&b {<<: *a, x: 2}]\nc: {<<: *b, y: 3}"
    assert parse_yaml(text, "file") == {"a": {"x": 1}, "b": [{"x": 2}], "c": {"x": 2, "y": 3}}
    assert "line 2: not valid YAML: 'x' is given twice" in refusal(Code.BAD_CONFIG, parse_yaml, "x: 1\nx: 2", "file")
