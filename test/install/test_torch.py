"""The choice of torch's build, against a folder of tiny wheels."""

import zipfile

import pytest

from skill_marshal_core.sim.warp.gpu import gpu_name

pytestmark = pytest.mark.skipif(gpu_name() is not None, reason="a machine with a GPU gets pip's default build")


def offer(clone, *releases):
    """Makes a venv, and lets its pip find a wheel of each (name, version, files)."""
    clone.make_venv()
    clone.environment["PIP_FIND_LINKS"] = clone.folder.as_uri()
    for name, version, files in releases:
        about = {
            "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "RECORD": "",
        }
        with zipfile.ZipFile(clone.folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
            for path, text in {**{f"{name}-{version}.dist-info/{key}": about[key] for key in about}, **files}.items():
                member = zipfile.ZipInfo(path)
                member.external_attr = 0o100755 << 16
                wheel.writestr(member, text)


CUDA, CPU = ("torch", "9.0", {}), ("torch", "9.0+cpu", {})
UV = ("uv", "9.0", {"uv-9.0.data/scripts/uv": '#!/bin/sh\necho "uv was asked for $*" >&2\nexit 1\n'})


def installed(clone):
    return [path.name for path in clone.packages.glob("*.dist-info")]


def test_the_cpu_build_is_taken_once_where_pip_can_find_it(clone):
    offer(clone, CUDA, CPU)
    code, said = clone.run("scripts/install_torch", "9.0")
    assert (code, installed(clone)) == (0, ["torch-9.0+cpu.dist-info"])
    assert "0.2 GB" in said and "CUDA" not in said
    assert clone.run("scripts/install_torch", "9.0") == (0, "")


def test_a_pip_with_sources_of_its_own_is_not_sent_elsewhere_and_hears_the_size_of_cuda(clone):
    offer(clone, CUDA, UV)
    code, said = clone.run("scripts/install_torch", "9.0")
    assert (code, installed(clone)) == (0, [])
    assert "3 GB" in said and "uv was asked" not in said


def test_insisting_on_the_cpu_build_asks_uv_and_stops_short_of_cuda(clone):
    offer(clone, CUDA, UV)
    code, said = clone.run("scripts/install_torch", "9.0", TORCH_BUILD="cpu")
    assert (code, installed(clone)) == (1, [])
    assert "--torch-backend cpu torch==9.0+cpu" in said


@pytest.mark.parametrize(("build", "code", "words"), [("default", 0, "3 GB"), ("cuda", 2, "auto, cpu, default")])
def test_the_default_build_is_left_to_pip_and_an_unknown_one_is_refused(clone, build, code, words):
    offer(clone, CPU)
    ended, said = clone.run("scripts/install_torch", "9.0", TORCH_BUILD=build)
    assert (ended, installed(clone)) == (code, []) and words in said
