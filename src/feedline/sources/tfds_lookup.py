"""Finds the folder of a prepared dataset: `<data dir>/<name>[/<config>]/<x.y.z>`."""

import json
import os
import re
import shlex
from itertools import islice
from pathlib import Path
from typing import Any

from feedline.errors import ArgumentError, FormatError, NotFoundError

INFO = "dataset_info.json"
_VERSION = re.compile(r"\d+\.\d+\.\d+")
_REFERENCE = re.compile(
    r"(?P<name>\w[\w-]*)(?:/(?P<config>[^/:]+))?(?::(?P<version>(?:\d+|\*)(?:\.(?:\d+|\*)){2}))?"
)


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise FormatError(f"{path} is not JSON ({error}). Prepare the dataset again.") from None


def prepared_under(folder: Path, breadth: int = 10_000, depth: int = 3) -> list[Path]:
    """The prepared versions at most `depth` folders down, among `breadth` entries of each."""
    if os.path.isfile(folder / INFO):
        return [folder]
    if depth == 0 or not os.access(folder, os.R_OK):
        return []
    with os.scandir(folder) as entries:
        below = sorted(
            e.name for e in islice(entries, breadth) if e.name[0] != "." and os.path.isdir(e)
        )
    # `downloads` holds unpacked archives, and an unfinished version has a suffix.
    return [
        found
        for name in below
        if name != "downloads" and "incomplete" not in name
        for found in prepared_under(folder / name, breadth, depth - 1)
        if _VERSION.fullmatch(found.name)
    ]


def locate(folder: Path, name: str | None) -> Path:
    """The version that `name` asks for. `folder` is a data directory, or any folder on the way."""
    if name is None:
        return _choose(folder, prepared_under(folder))
    wanted = _REFERENCE.fullmatch(name) if isinstance(name, str) else None
    if not wanted:
        raise ArgumentError(
            f"name={name!r} is not a TFDS name. Write NAME[/CONFIG][:VERSION], "
            "such as 'cifar10', 'imagenet2012:5.*.*' or 'voc/2012:4.0.0'."
        )
    home = folder / wanted["name"]
    prepared = prepared_under(home if home.is_dir() else folder)
    config = wanted["config"] or _default_config(home)
    matching = [path for path in prepared if _matches(path, wanted, config)]
    if not matching:
        there = f"It holds {_listed(prepared)}. " if prepared else ""
        dataset = "/".join(filter(None, wanted.group("name", "config")))
        if wanted["version"] and "*" not in wanted["version"]:
            dataset += f":{wanted['version']}"
        command = shlex.join(["tfds", "build", dataset, "--data_dir", str(folder)])
        raise NotFoundError(
            f"{name} is not prepared in {folder}. {there}To prepare it, install "
            f"tensorflow-datasets and run: {command}"
        )
    return _choose(folder, matching)


def require_data_dir(path: str | os.PathLike[str], name: str) -> None:
    """Where there is no data directory yet, say how to prepare the dataset in it."""
    folder = Path(path).expanduser()
    if not folder.exists() and "://" not in os.fspath(path):
        locate(folder, name)


def _default_config(dataset: Path) -> str | None:
    settings = dataset / ".config" / "metadata.json"
    return read_json(settings).get("default_config_name") if settings.is_file() else None


def _identity(path: Path) -> tuple[str, str | None, str]:
    """Name, config and version. The folder's name decides the version, as it does for TFDS."""
    info = read_json(path / INFO)
    version = next(filter(_VERSION.fullmatch, [path.name, str(info.get("version")), "0.0.0"]))
    return info.get("name", path.parent.name), info.get("configName"), version


def _matches(path: Path, wanted: re.Match[str], wanted_config: str | None) -> bool:
    name, config, version = _identity(path)
    parts = zip((wanted["version"] or "*.*.*").split("."), version.split("."), strict=True)
    return (
        wanted["name"] in (name, *path.parts[-3:-1])
        and wanted_config in (None, config, path.parent.name)
        and all(part in ("*", have) for part, have in parts)
    )


def _listed(prepared: list[Path]) -> str:
    references = []
    for path in prepared:
        name, config, version = _identity(path)
        references.append(f"{name}/{config}:{version}" if config else f"{name}:{version}")
    return ", ".join(references)


def _choose(folder: Path, prepared: list[Path]) -> Path:
    if not prepared:
        raise NotFoundError(f"{folder} holds no prepared TFDS dataset: there is no {INFO}.")
    homes = {path.parent for path in prepared}
    datasets = {home.parent for home in homes}
    if len(homes) > 1 and len(datasets) == 1:
        default = _default_config(datasets.pop())
        homes = {home for home in homes if home.name == default} or homes
    if len(homes) > 1:
        raise ArgumentError(f"{folder} holds {_listed(prepared)}. Choose one with name=.")
    versions = [path for path in prepared if path.parent in homes]
    return max(versions, key=lambda path: [int(part) for part in _identity(path)[2].split(".")])
