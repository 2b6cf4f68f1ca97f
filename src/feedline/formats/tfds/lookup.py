"""Finds the folder of a prepared dataset: `<data dir>/<name>[/<config>]/<x.y.z>`."""

import json
import re
import shlex
from itertools import islice
from os.path import basename
from typing import Any

from feedline.errors import ArgumentError, FormatError, NotFoundError
from feedline.io import fs

INFO = "dataset_info.json"
#: Entries of each folder to look at while the format is not known: it may be a million images.
GLANCE = 8
_VERSION = re.compile(r"\d+\.\d+\.\d+")
_REFERENCE = re.compile(
    r"(?P<name>\w[\w-]*)(?:/(?P<config>[^/:]+))?(?::(?P<version>(?:\d+|\*)(?:\.(?:\d+|\*)){2}))?"
)


def read_json(path: str) -> dict[str, Any]:
    try:
        return dict(json.loads(fs.read_bytes(path)))
    except (ValueError, TypeError) as error:
        raise FormatError(f"{path} is not JSON ({error}). Prepare the dataset again.") from None


def prepared_under(folder: str, breadth: int = 10_000, depth: int = 3) -> list[str]:
    """The prepared versions at most `depth` folders down, among `breadth` entries of each."""
    if fs.is_file(fs.join(folder, INFO)):
        return [folder]
    if depth == 0 or not fs.may_scan(folder):
        return []
    with fs.scan(folder) as entries:
        names = [entry.name for entry in islice(entries, breadth) if fs.is_dir(entry.path)]
    # `downloads` holds unpacked archives, and an unfinished version has a suffix.
    below = sorted(name for name in names if not re.search(r"^\.|^downloads$|incomplete", name))
    return [
        found
        for name in (fs.affordable(below, folder, 2) if breadth <= GLANCE else below)
        for found in prepared_under(fs.join(folder, name), breadth, depth - 1)
        if _VERSION.fullmatch(basename(found))
    ]


def locate(folder: str, name: str | None) -> str:
    """The version that `name` asks for. `folder` is a data directory, or any folder on the way."""
    if name is None:
        return _choose(folder, prepared_under(folder))
    wanted = _REFERENCE.fullmatch(name) if isinstance(name, str) else None
    if not wanted:
        raise ArgumentError(
            f"name={name!r} is not a TFDS name. Write NAME[/CONFIG][:VERSION], "
            "such as 'cifar10', 'imagenet2012:5.*.*' or 'voc/2012:4.0.0'."
        )
    home = fs.join(folder, wanted["name"])
    # A web server may list nothing, but a name with its version says where to look.
    stated = fs.join(home, wanted["config"] or "", wanted["version"] or "")
    if wanted["version"] and fs.is_unlisted(folder) and fs.is_file(fs.join(stated, INFO)):
        return stated
    prepared = prepared_under(home if fs.is_dir(home) else folder)
    config = wanted["config"] or _default_config(home)
    matching = [path for path in prepared if _matches(path, wanted, config)]
    if not matching:
        there = f"It holds {_listed(prepared)}. " if prepared else ""
        dataset = "/".join(filter(None, wanted.group("name", "config")))
        if wanted["version"] and "*" not in wanted["version"]:
            dataset += f":{wanted['version']}"
        command = shlex.join(["tfds", "build", dataset, "--data_dir", folder])
        raise NotFoundError(
            f"{name} is not prepared in {folder}. {there}To prepare it, install "
            f"tensorflow-datasets and run: {command}"
        )
    return _choose(folder, matching)


def require_data_dir(folder: str, name: str) -> None:
    """Where there is no data directory yet, say how to prepare the dataset in it."""
    if not fs.may_scan(folder) and not fs.exists(folder):
        locate(folder, name)


def _default_config(dataset: str) -> str | None:
    settings = fs.join(dataset, ".config", "metadata.json")
    return read_json(settings).get("default_config_name") if fs.is_file(settings) else None


def _identity(path: str) -> tuple[str, str | None, str]:
    """Name, config and version. The folder's name decides the version, as it does for TFDS."""
    info = read_json(fs.join(path, INFO))
    version = next(filter(_VERSION.fullmatch, [basename(path), str(info.get("version")), "0.0.0"]))
    return info.get("name", basename(fs.parent(path))), info.get("configName"), version


def _matches(path: str, wanted: re.Match[str], wanted_config: str | None) -> bool:
    name, config, version = _identity(path)
    parts = zip((wanted["version"] or "*.*.*").split("."), version.split("."), strict=True)
    return (
        wanted["name"] in (name, *path.split("/")[-3:-1])
        and wanted_config in (None, config, basename(fs.parent(path)))
        and all(part in ("*", have) for part, have in parts)
    )


def _listed(prepared: list[str]) -> str:
    return ", ".join(
        f"{name}/{config}:{version}" if config else f"{name}:{version}"
        for name, config, version in map(_identity, prepared)
    )


def _choose(folder: str, prepared: list[str]) -> str:
    if not prepared:
        raise NotFoundError(f"{folder} holds no prepared TFDS dataset: there is no {INFO}.")
    homes = {fs.parent(path) for path in prepared}
    datasets = {fs.parent(home) for home in homes}
    if len(homes) > 1 and len(datasets) == 1:
        default = _default_config(datasets.pop())
        homes = {home for home in homes if basename(home) == default} or homes
    if len(homes) > 1:
        raise ArgumentError(f"{folder} holds {_listed(prepared)}. Choose one with name=.")
    versions = [path for path in prepared if fs.parent(path) in homes]
    return max(versions, key=lambda path: [int(part) for part in _identity(path)[2].split(".")])
