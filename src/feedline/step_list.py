"""Reads a pipeline in PRESTO's form: a list of dicts, each a named step with declared specs."""

import copy
import itertools
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from feedline.codecs.in_memory import as_image
from feedline.data.dataset import Dataset
from feedline.errors import ArgumentError, SpecError
from feedline.spec import Spec
from feedline.steps.declared import Declared, Schema, allows, shapes_agree
from feedline.steps.python import Map
from feedline.steps.step import Step
from feedline.steps.views import flatten
from feedline.util.arguments import one_of

_KEYS = ("name", "type", "op", "input_schema", "output_schema")
_READS = re.compile(r"(?<![a-z])(read|load)", re.IGNORECASE)


class _Entry(NamedTuple):
    type: str
    op: Any
    declared: Declared


def read_step_list(dicts: Iterable[Mapping[str, Any]]) -> tuple[Dataset | None, list[Step]]:
    entries: list[_Entry] = []
    for number, given in enumerate(dicts, 1):
        entries.append(_entry(number, given, entries[-1].declared.output if entries else None))
    for before, after in itertools.pairwise(entries):
        _check_joint(before.declared, after.declared)

    source = None
    steps: list[Step] = []
    for place, entry in enumerate(entries):
        if entry.type == "source" and place == 0:
            source = _source(entry)
        elif entry.type == "ds_transform" and source is not None and not steps:
            source = _source(entry._replace(op=entry.op(source)))
        elif entry.type != "op":
            raise ArgumentError(
                f"{entry.declared.label} has type {entry.type!r}. A source must come first, and a "
                "ds_transform, from dataset to dataset, before any op but reading. Shuffle and "
                "batch in the Loader, and use Views for several images from one."
            )
        elif not steps and _is_read(entry):
            _check_read(entry, source)
        else:
            steps += _steps(entry)
    return source, steps


def _entry(number: int, given: Any, before: Schema | None) -> _Entry:
    if not isinstance(given, Mapping):
        raise ArgumentError(f"step {number} must be a dict of {', '.join(_KEYS)}, not {given!r}")
    for key in given:
        one_of(f"each key of step {number}", key, _KEYS)
    declared = Declared(number, str(given.get("name", number)), {}, {})
    kind = str(given.get("type", "op"))
    needed = ["op", "output_schema"] + ["input_schema"] * (before is None and kind != "source")
    if missing := [key for key in needed if key not in given]:
        raise ArgumentError(f"{declared.label} needs {' and '.join(missing)}")
    takes = given.get("input_schema")
    declared = declared._replace(
        input=(before or {}) if takes is None else _schema(declared, takes),
        output=_schema(declared, given["output_schema"]),
    )
    return _Entry(kind, given["op"], declared)


def _schema(owner: Declared, value: Any) -> Schema:
    """From a Spec or a `tf.TensorSpec`, or a dict of them."""
    fields = value if isinstance(value, Mapping) else {"image": value}
    if "image" not in fields or not all(
        hasattr(s, "shape") and hasattr(s, "dtype") for s in fields.values()
    ):
        raise ArgumentError(
            f'a schema of {owner.label} must be a Spec or {{"image": Spec, ...}}, not {value!r}'
        )
    schema = {k: Spec(list(s.shape), s.dtype, getattr(s, "range", None)) for k, s in fields.items()}
    image = schema["image"]
    if len(image.shape) == 2:
        schema["image"] = Spec([*image.shape, 1], image.dtype, image.range)
    return schema


def _check_joint(before: Declared, after: Declared) -> None:
    for field, takes in after.input.items():
        gives = before.output.get(field)
        if gives and gives.dtype == takes.dtype and shapes_agree(gives, takes):
            continue
        remedy = "Correct one of the two schemas."
        if gives and (gives.shape[2:], takes.shape[2:]) == ((3,), (1,)):
            remedy = "Put a Grayscale step between them, or declare 3 channels."
        which = f" as {field!r}" * (len(after.input) > 1)
        raise SpecError(
            f"{after.label} takes {takes}{which}, but {before.label} gives {gives or 'none'}. "
            + remedy
        )


def _source(entry: _Entry) -> Dataset:
    data = entry.op() if callable(entry.op) else entry.op
    if hasattr(data, "as_numpy_iterator"):  # What tf.data.Dataset.list_files gives.
        data = sorted(data.as_numpy_iterator())
    from feedline.formats.discovery.opening import open as open_dataset

    source = data if isinstance(data, Dataset) else open_dataset(data)
    if not allows(declared := entry.declared.output["image"], source.spec):
        raise SpecError(f"{entry.declared.label} declares {declared}, but holds {source.spec}.")
    return source


def _is_read(entry: _Entry) -> bool:
    declared, op = entry.declared, entry.op
    names = f"{declared.name} {getattr(op, '__name__', '')}"
    named = op is None or op == "read" or (callable(op) and _READS.search(names) is not None)
    return named and declared.input["image"].is_encoded and declared.output["image"].is_encoded


def _check_read(entry: _Entry, source: Dataset | None) -> None:
    """The dataset reads in the function's place, so the function must do no more than read."""
    if not (source and callable(entry.op) and os.path.isfile(path := source.locate(0))):
        return
    stored = Path(path).read_bytes()
    for argument in path, Path(path), stored:
        try:
            result = entry.op(argument)
            if result is argument or as_image(result) == stored:
                return
        except Exception:  # It takes one of the other forms.
            continue
    raise SpecError(
        f"{entry.declared.label} does not give the bytes of {path} as they are stored. Reading is "
        "left to the dataset, so put what else it does in a step of another name."
    )


def _steps(entry: _Entry) -> list[Step]:
    declared, op = entry.declared, entry.op
    if callable(op) and not isinstance(op, type) and not hasattr(op, "steps"):
        form = "sample" if len(declared.input) > 1 or len(declared.output) > 1 else "numpy"
        op = Map(op, form, value_range=declared.output["image"].range)
    steps = [copy.copy(step) for step in flatten([op])]
    for step in steps:
        takes = declared.input if step is steps[0] else {}
        gives = declared.output if step is steps[-1] else {}
        step.settle(declared=declared._replace(input=takes, output=gives))
    return steps
