"""Writing small datasets as they are published, and reading back what `open` made of them."""

import ast
import os
import re

import numpy as np
import pytest

import feedline as fl

_VALUE = r"""'[^']*'|"[^"]*"|\[[^]]*]|\{.*?\}(?=[.;])|True|False"""


def put(path, *lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


def named(data):
    """By file name: the class's name, the set of names of a row, or the bare number."""

    def name(label):
        if np.ndim(label):
            return {data.classes[n] for n in np.flatnonzero(label)}
        return data.classes[label] if data.classes else label

    files = map(os.path.basename, data.column("name"))
    return dict(zip(files, map(name, data.column("label").tolist()), strict=True))


def follow_hints(path, match=None, **arguments):
    """The dataset from each call, or each set of arguments, that a refusal offers."""
    with pytest.raises(fl.FeedlineError, match=match) as error:
        fl.open(path, **arguments)
    message = str(error.value)
    if calls := re.findall(r"^  (fl\.open\(.*\))  #", message, re.MULTILINE):
        return [eval(call, {"fl": fl}) for call in calls]
    hints = re.findall(rf"\b(\w+)=({_VALUE})", message)
    assert hints, message
    return [fl.open(path, **arguments | {key: ast.literal_eval(value)}) for key, value in hints]
