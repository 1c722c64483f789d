"""The policy's form. `ros/test_graph.py` checks what it allows."""

import os
import re
import subprocess
from pathlib import Path
from xml.etree import ElementTree

from skill_marshal_core.files import shipped


def test_no_comment_stands_where_sros2_expects_an_element():
    parser = ElementTree.XMLParser(target=ElementTree.TreeBuilder(insert_comments=True))
    policy = ElementTree.parse(shipped("config", "sros2_policy.xml"), parser).getroot()
    assert [each.tag for each in policy.find("enclaves")] == ["enclave"] * 8
    assert not list(policy.iter(ElementTree.Comment))


def test_an_enclave_copied_as_documented_has_its_files_and_no_other_key(tmp_path):
    """The keystore has the links that sros2 makes."""
    keys, enclave = tmp_path / "keys", Path("enclaves/skill_marshal/robot")
    links = {"governance.p7s": "enclaves", "identity_ca.cert.pem": "public", "permissions_ca.cert.pem": "public"}
    others = ["private/ca.key.pem", "enclaves/skill_marshal/governor/key.pem"]
    for name in (enclave / "key.pem", *others, *(Path(folder, name) for name, folder in links.items())):
        (keys / name).parent.mkdir(parents=True, exist_ok=True)
        (keys / name).write_text(Path(name).name)
    for name, folder in links.items():
        (keys / enclave / name).symlink_to(os.path.relpath(keys / folder / name, keys / enclave))
    page = (Path(__file__).parents[1] / "docs" / "security.md").read_text()
    pack, unpack = re.findall(r"^.*\btar -C.*$", page, re.MULTILINE)
    subprocess.run(f"{pack}\nrm -r keys\n{unpack}", shell=True, cwd=tmp_path, check=True)
    copied = {path.relative_to(keys): path.read_text() for path in keys.rglob("*.*")}
    assert copied == {enclave / name: name for name in ("key.pem", *links)}
