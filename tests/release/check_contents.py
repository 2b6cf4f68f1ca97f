"""Checks what an sdist and a wheel hold: check_contents.py CLONE DIST"""

import email
import platform
import re
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

LEVELS = {"x86_64": {"plain", "avx2", "avx512"}, "aarch64": {"plain", "neon"}}[platform.machine()]


def output(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def check_sdist(path, tracked):
    with tarfile.open(path) as sdist:
        names = {member.name.split("/", 1)[1] for member in sdist if member.isfile()}
    assert names ^ tracked == {"PKG-INFO"}, names ^ tracked


def check_wheel(path, tracked, version):
    about = f"feedline-{version}.dist-info"
    with zipfile.ZipFile(path) as wheel:
        names = {name for name in wheel.namelist() if not name.endswith("/")}
        metadata = email.message_from_bytes(wheel.read(f"{about}/METADATA"))
    cores = {name for name in names if re.fullmatch(r"feedline/_native/_core_\w+\..+\.so", name)}
    expected = {
        *(name.removeprefix("src/") for name in tracked if name.startswith("src/")),
        "feedline/py.typed",
        "feedline/_native/_core.pyi",
        *(f"{about}/{n}" for n in ("METADATA", "RECORD", "WHEEL", "entry_points.txt")),
        f"{about}/licenses/LICENSE",
    }
    assert names - cores == expected, (names - cores) ^ expected
    assert {re.search(r"_core_(\w+)", name)[1] for name in cores} == LEVELS, cores
    assert (metadata["Version"], metadata["License-Expression"]) == (version, "Apache-2.0")

    # A wheel that needed a library beyond the system's own would get a plain linux tag.
    verdict = " ".join(output("auditwheel", "show", path).split())
    tag = re.search(r'following platform tag: "(manylinux\w+)"', verdict)
    assert tag, verdict
    print(f"{path.name}: {path.stat().st_size:,} bytes, fit for {tag[1]}")


if __name__ == "__main__":
    clone, dist = map(Path, sys.argv[1:])
    tracked = set(output("git", "-C", clone, "ls-files", "-z").split("\0")[:-1])
    source = (clone / "src/feedline/__init__.py").read_text()
    version = re.search(r'^__version__ = "(.+)"', source, re.MULTILINE)[1]
    check_sdist(dist / f"feedline-{version}.tar.gz", tracked)
    check_wheel(next(dist.glob("*.whl")), tracked, version)
