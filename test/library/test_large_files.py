"""Files that are pinned by an ECM or move in pieces, through every path that needs no ROS."""

import io
import os
import tracemalloc

import pytest

from command_line import run
from large_skills import padded, pinning
from skill_marshal_core.api.connection import LocalLink
from skill_marshal_core.api.governor import Governor
from skill_marshal_core.api.lookup import find_program
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.governance.attempts import dry_run_case
from skill_marshal_core.governance.intake import Candidate, Offer
from skill_marshal_core.library import file_server, incoming
from skill_marshal_core.library.library import Library
from skill_marshal_core.library.objects import ObjectStore
from skill_marshal_core.library.transfer import Source, no_progress, send
from skill_marshal_core.schema import digest
from small import adopt_pair
from support import eventually, refusal, untar

WEIGHTS = os.urandom(3 << 20)
FILES = {"model": WEIGHTS, "config": b"{}", "empty": b""}
ID = digest(WEIGHTS)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SKILL_MARSHAL_LIBRARY", str(tmp_path / "library"))
    adopt_pair(tmp_path / "library")
    return tmp_path / "library"


@pytest.fixture
def governor(folder):
    governor = Governor(folder, Settings(selector="naive"))
    yield governor
    governor.close()


def files_of(ecm):
    return {name: ecm.file(name).read_bytes() for name in ecm.contract.files}


def live(folder, skill):
    with Library(folder) as library:
        return library.objects.ecm(library.active().ecms[skill].id)


def test_pinned_files_are_adopted_kept_exported_and_pulled(folder, tmp_path):
    skill = pinning(tmp_path / "skill", FILES)
    assert run("adopt", skill, "--skill", "three")[0] == 0
    assert run("library", "gc")[1]["files"] == 0
    assert run("library", "verify")[1]["ok"] and not any((folder / "incoming").iterdir())
    assert run("library", "export", tmp_path / "all.tgz")[0] == run("library", "pull", tmp_path / "copy")[0] == 0
    untar(tmp_path / "all.tgz", tmp_path / "restored")
    for each in (folder, tmp_path / "copy", tmp_path / "restored" / "library"):
        assert files_of(live(each, "three")) == FILES
        assert run("library", "verify", "--library", each)[1]["counts"]["files"] == 7


def test_a_check_and_a_probe_read_pinned_files_where_they_lie(folder, tmp_path):
    skill = pinning(tmp_path / "skill", FILES)
    with Library(folder) as library:
        case = dry_run_case(library, Settings(), Offer([Candidate("one", str(skill))], dry_run=True))
        assert files_of(case.matchups[-1].candidate.ecms["one"]) == FILES
        assert not library.objects.has(ID)
    assert files_of(find_program("peg_in_hole", skill, folder).ecms["atomic"]) == FILES


@pytest.mark.parametrize(("damage", "cause"), [(os.unlink, "does not exist"), (lambda p: os.truncate(p, 9), "damaged")])
def test_a_pinned_file_that_is_missing_or_damaged_is_named(folder, tmp_path, damage, cause):
    skill = pinning(tmp_path / "skill", FILES)
    damage(tmp_path / "skill.files" / ID)
    for command in (
        ["adopt", skill, "--skill", "three"],
        ["check", skill, "--skill", "one"],
        ["propose", skill, "--skill", "one"],
        ["probe", "peg_in_hole", "--atomic", skill],
    ):
        code, answer = run(*command)
        assert code == 2 and "needs its file 'model'" in str(answer) and cause in str(answer)


def test_a_proposal_brings_its_files_and_mends_a_lost_one(governor, folder, tmp_path):
    skill = pinning(tmp_path / "skill", FILES)
    bare = Offer([Candidate("one", content=skill.read_bytes())])
    assert "needs its file" in refusal(Code.NOT_FOUND, governor.propose, bare)
    governor.propose(Offer([Candidate("one", str(pinning(tmp_path / "by_path", {"model": b"copied"}, 0.5)))]))
    assert governor.library.objects.get(digest(b"copied")) == b"copied"
    assert run("propose", skill, "--skill", "one", "--wait")[1]["activated"]
    assert files_of(live(folder, "one")) == FILES

    (folder / "objects" / ID).write_bytes(WEIGHTS[::-1])
    assert "the file 'model'" in run("library", "verify")[1]["faults"][0]
    assert list(governor.status().damaged) == ["one"]
    assert "needs its file 'model'" in refusal(Code.LIBRARY_DAMAGED, live, folder, "one")
    assert "mended" in run("propose", skill, "--skill", "one")[1]["message"]
    assert files_of(live(folder, "one")) == FILES and not governor.status().damaged


def test_no_path_holds_a_pinned_file_in_memory(folder, tmp_path):
    skill = pinning(tmp_path / "skill", {"model": bytes(48 << 20)})
    commands = [["library", "verify"], ["library", "export", tmp_path / "a.tgz"], ["library", "pull", tmp_path / "b"]]
    tracemalloc.start()
    try:
        assert [run(*each)[0] for each in (["adopt", skill, "--skill", "three"], *commands)] == [0] * 4
        assert tracemalloc.get_traced_memory()[1] < 24 << 20
    finally:
        tracemalloc.stop()


def test_a_large_ecm_goes_ahead_of_its_proposal_and_only_once(governor, folder):
    link, seen = LocalLink(folder), []
    link.progress = lambda _, done, size: seen.append(done)
    content = padded(0.25, 2 << 20)
    refusal(Code.UNKNOWN_SKILL, link.propose, Offer([Candidate("none", content=content)]))
    assert seen == sorted(seen) and len(seen) > 8
    seen.clear()
    link.propose(Offer([Candidate("one", content=content)]))
    assert seen == [len(content)] and governor.library.objects.has(digest(content))
    assert not any((folder / "incoming").iterdir())


def breaking(function, calls):
    """`function`, over a link that breaks after some calls."""
    left = iter(range(calls))

    def call(*arguments):
        if next(left, None) is None:
            raise MarshalError(Code.UNAVAILABLE, "the link broke")
        return function(*arguments)

    return call


def test_transfers_resume_where_they_broke(tmp_path):
    here, there, seen = ObjectStore(tmp_path / "a" / "objects"), ObjectStore(tmp_path / "b" / "objects"), []
    refusal(Code.UNAVAILABLE, send, io.BytesIO(WEIGHTS), ID, breaking(here.receive, 5), no_progress)
    had = here.incoming.received(ID)
    assert here.receive(ID, len(WEIGHTS), 0, WEIGHTS[:100]) == had > 0
    send(io.BytesIO(WEIGHTS), ID, here.receive, lambda _, done, size: seen.append(done))
    here.keep(here.arrived(ID))
    assert seen[0] == had and here.get(ID) == WEIGHTS

    refusal(Code.UNAVAILABLE, there.fetch_missing, [ID], Source(breaking(here.piece, 5)))
    had, seen = there.incoming.received(ID), []
    there.fetch_missing([ID], Source(lambda *where: seen.append(where[1]) or here.piece(*where)))
    assert seen[0] == had > 0 and there.get(ID) == WEIGHTS


def test_a_transfer_that_went_wrong_is_dropped_and_can_start_again(tmp_path):
    objects = ObjectStore(tmp_path / "objects")
    objects.receive(ID, len(WEIGHTS), 0, b"wrong")
    send(io.BytesIO(WEIGHTS), ID, objects.receive, no_progress)
    refusal(Code.BAD_FILE, objects.arrived, ID)
    send(io.BytesIO(WEIGHTS), ID, objects.receive, no_progress)
    assert objects.arrived(ID).path.read_bytes() == WEIGHTS


def test_unfinished_uploads_are_bounded_and_cleaned_up(folder, monkeypatch):
    monkeypatch.setattr(incoming, "MAX_BYTES", 100)
    monkeypatch.setattr(incoming, "MAX_FILES", 2)
    objects, (a, b, c) = ObjectStore(folder / "objects"), (letter * 64 for letter in "abc")

    def age(object_id, seconds):
        then = objects.incoming.path(object_id).stat().st_mtime - seconds
        os.utime(objects.incoming.path(object_id), (then, then))

    refusal(Code.NOT_FOUND, objects.receive, "../ledger.sqlite", 1, 0, b"x")
    refusal(Code.BAD_PARAMETER, objects.receive, a, 1, 0, b"xx")
    assert objects.receive(a, 70, 0, bytes(60)) == 60
    assert "no room" in refusal(Code.UNAVAILABLE, objects.receive, b, 70, 0, b"")
    assert objects.receive(b, 10, 0, b"x") == 1
    assert "no room" in refusal(Code.UNAVAILABLE, objects.receive, b, 70, 1, bytes(69))
    refusal(Code.UNAVAILABLE, objects.receive, c, 1, 0, b"")
    age(a, incoming.IDLE_SECONDS)
    assert objects.receive(c, 70, 0, b"x") == 1
    age(b, incoming.IDLE_SECONDS)
    assert run("library", "gc")[1]["files"] == 1 and objects.incoming.idle(0) == [objects.incoming.path(c)]
    age(c, incoming.KEPT_SECONDS)
    Library(folder, writable=True).close()
    assert not any(objects.incoming.folder.iterdir())


def test_the_server_stops_sending_a_damaged_file_and_whole_copies_that_pile_up(tmp_path, monkeypatch):
    ObjectStore(tmp_path).put(WEIGHTS)
    server, now = file_server.FileServer(tmp_path), [0]
    with monkeypatch.context() as patch:
        patch.setattr(file_server.time, "monotonic", lambda: now[0])
        for now[0] in (0, 1, 2, 3, 50, 62, 74):
            assert server.whole(ID) == WEIGHTS
        now[0] = 86
        assert "in pieces" in refusal(Code.UNAVAILABLE, server.whole, ID)
        now[0] = 700
        assert server.whole(ID) == WEIGHTS
    (tmp_path / ID).write_bytes(WEIGHTS[::-1])

    def is_refused():
        try:
            server.piece(ID, 0, 1)
        except MarshalError as error:
            return "damaged" in error.message

    eventually(is_refused, 60)
