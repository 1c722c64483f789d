import pytest

from skill_marshal_core.errors import Code, MarshalError, as_marshal_error, unknown
from skill_marshal_core.text import printable, storable


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("a\nb\r\nc\u2028d\x85e", "a b  c d e"),
        ("\x1b[2J\x9b1m\x07\x00", r"\x1b[2J\x9b1m\x07\x00"),
        ("txt.\u202eexe", r"txt.\u202eexe"),
        ("caf\udce9", r"caf\udce9"),
        ("café 机器人 می\u200cرود [red]", "café 机器人 می\u200cرود [red]"),
    ],
    ids=range(5),
)
def test_shown_text_is_one_line_with_no_controls(text, shown):
    assert printable(text) == shown


def test_only_what_cannot_be_stored_is_changed_for_storing():
    assert storable("café\n\x1b caf\udce9") == "café\n\x1b caf\\udce9"
    assert MarshalError(Code.BAD_FILE, "caf\udce9").message == r"caf\udce9"
    assert unknown("skill", "a\nb", ["c"]) == "unknown skill 'a b'; valid choices: c"


def test_a_byte_that_reaches_an_encoder_is_the_callers_to_fix():
    with pytest.raises(UnicodeEncodeError) as caught:
        "caf\udce9".encode()
    error = as_marshal_error(caught.value)
    assert (error.code, error.message) == (Code.BAD_PARAMETER, r"'caf\udce9' holds a byte that is not UTF-8")
