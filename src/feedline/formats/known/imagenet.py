"""ImageNet, whose validation images lie in one folder. Kaggle's table or the devkit labels them."""

import os
from collections.abc import Iterator
from dataclasses import replace

from feedline.data.classes import read_names
from feedline.data.source import Source
from feedline.formats.discovery.listing import children
from feedline.formats.discovery.outline import image_splits
from feedline.formats.discovery.splits import choose_split, split_kind, split_word
from feedline.formats.discovery.survey import Proposal, Survey
from feedline.formats.images import class_folders
from feedline.formats.known import base
from feedline.io import fs
from feedline.io.archives.folders import as_folder

_SOLUTION, _TRUTH = "LOC_val_solution.csv", "ILSVRC2012_validation_ground_truth.txt"


def _split_folder(survey: Survey) -> str:
    folders = {split_word(os.path.basename(own)) or "": own for own in image_splits(survey.outline)}
    if not folders:
        return survey.paths[0]
    return folders[choose_split(survey.where, sorted(folders), survey.split)]


def _rows(files: base.Files) -> base.Rows:
    """The classes are the synsets in sorted order, like the folders of the training images."""
    if files.has(_SOLUTION):
        labels = {name: cell.split()[0] for name, cell in files.pairs(_SOLUTION).items()}
        del labels["ImageId"]
        listed = files.pairs("LOC_synset_mapping.txt") if files.has("LOC_synset.*") else None
        classes = sorted(listed) if listed else None
    else:
        synsets = files.matlab("meta.mat")["synsets"]
        leaves = {
            int(s["ILSVRC2012_ID"][0]): s["WNID"] for s in synsets if not s["num_children"][0]
        }
        lines = enumerate(read_names(files.path(_TRUTH)), 1)
        labels = {f"ILSVRC2012_val_{number:08}": leaves[int(line)] for number, line in lines}
        classes = sorted(leaves.values())
    names = sorted(labels)
    columns = {"file": names, "label": [labels[name] for name in names]}
    return base.Rows(columns, classes)


_LAYOUT = base.KnownLayout("ImageNet", f"{_SOLUTION}|{_TRUTH}", _rows)
OPTIONS = base.OPTIONS
# Kaggle's table lies so many levels above ILSVRC/Data/CLS-LOC/val.
_LEVELS_ABOVE = 4


def _lists_elsewhere(survey: Survey) -> Survey | None:
    """The folder of the labels of flat validation images, if it is above them or still packed."""
    firsts = (own.images[0] for own in survey.outline.values() if own.images)
    if not any(name.startswith("ILSVRC2012_val_") for name in firsts):
        return None
    if survey.find(_LAYOUT.marker) or survey.options.get("label") is False:
        return None
    folder = survey.paths[0]
    for _ in range(_LEVELS_ABOVE + 1):
        inside = children(folder)
        for name in [*inside.folders, *inside.other_files]:
            if name == _SOLUTION or name.startswith("ILSVRC2012_devkit"):
                path = folder if name == _SOLUTION else fs.join(folder, name)
                root = path if fs.is_dir(path) else as_folder(path)
                lists = root and replace(survey, paths=(root,), narrow=name == _SOLUTION)
                if lists and lists.find(_LAYOUT.marker):
                    return lists
        if not fs.may_scan(folder := fs.parent(folder)):
            break
    return None


def propose(survey: Survey) -> Iterator[Proposal]:
    yield from _LAYOUT.propose(survey)
    if lists := survey.once(_lists_elsewhere):
        marker = os.path.basename(lists.find(_LAYOUT.marker)[0])
        yield Proposal(f"ImageNet, by {marker}", survey.paths)


def open_source(survey: Survey) -> Source:
    folder = _split_folder(survey)
    is_flat = bool(children(folder).image_count)
    if is_flat and split_kind(os.path.basename(folder)) not in ("train", "test"):
        layout = replace(_LAYOUT, rows=lambda files: _rows(files)._replace(folder=folder))
        return layout.open_source(survey, survey.once(_lists_elsewhere))
    return class_folders.open_source(survey.at(folder, None))
