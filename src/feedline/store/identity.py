"""Tells one job of `prepare` from another.

Functions are known by their code, constants and defaults. What else they may read, such as objects,
files or the environment, cannot be listed: `comparison` sees that by its results.
"""

import ast
import contextlib
import dis
import enum
import functools
import inspect
import os
import re
import sysconfig
from collections.abc import Iterator, Sequence
from numbers import Number
from types import CodeType, FunctionType, MethodType
from typing import Any

from feedline.arguments import plain
from feedline.fields.schema import Schema
from feedline.run.fingerprint import step_fingerprint
from feedline.sources.source import digest
from feedline.sources.texts import Texts
from feedline.steps.decode import FIRST_DEFAULTS, Decode
from feedline.steps.python import Map
from feedline.steps.step import Step

Job = dict[str, Any]

_DIFFERENCES = {
    "data": "other data",
    "steps_fingerprint": "other steps",
    "keeps_depth": "another number of bits for each pixel",
    "lossy": "another lossy coding",
    "lossy_conversion": "another background or white",
    "compression": "another compression",
    "shards": "another number of shards",
}
_MUTATORS = {"add", "append", "clear", "extend", "insert", "pop", "remove", "setdefault", "update"}
_DEEPEST = 8


def differences(stored: Job, job: Job) -> list[str]:
    """How the job in a manifest differs from the one that is asked for."""
    if "steps_fingerprint" not in stored:
        stored = _upgraded(stored, job)
    found = [text for key, text in _DIFFERENCES.items() if stored.get(key) != job[key]]
    # Only the kinds that move decide what is stored.
    then, now = (own.get("kinds", {}) for own in (stored, job))
    same = Schema(then | now, then).targets == Schema(then | now, now).targets
    return found if same else [*found, "other kinds of fields"]


def _upgraded(stored: Job, job: Job) -> Job:
    """A job of the first release, whose `steps_digest` cannot be made again. Its texts decide."""
    then, now = (
        [re.sub(r" at 0x\w+", "", step) for step in steps]
        for steps in (stored_steps(stored), job["steps"])
    )
    return stored | {
        "steps_fingerprint": job["steps_fingerprint"] if then == now else None,
        "keeps_depth": False,
        "lossy_conversion": job["lossy_conversion"],  # See `may_lack_blending`.
    }


def stored_steps(stored: Job) -> list[str]:
    """As they are written today. The first release left out other defaults."""
    steps: list[str] = stored["steps"]
    return steps if "steps_fingerprint" in stored else list(map(_with_first_defaults, steps))


def _with_first_defaults(step: str) -> str:
    if not (call := re.fullmatch(r"Decode\((.*)\)", step)):
        return step
    given = {name: ast.literal_eval(value) for name, value in re.findall(r"(\w+)=([^,]+)", call[1])}
    return str(Decode(**FIRST_DEFAULTS | given))


def may_lack_blending(stored: Job, job: Job, names: Texts) -> bool:
    """Whether a lossy store of the first release may have dropped an alpha channel."""
    blends = job["lossy_conversion"] and job["lossy_conversion"]["background"] is not None
    if "lossy_conversion" in stored or not blends:
        return False
    return not all(name.lower().endswith((".jpg", ".jpeg")) for name in names.tolist())


def steps_fingerprint(steps: Sequence[Step]) -> str:
    return digest(
        [[step_fingerprint(s), _code_of(s.fn if isinstance(s, Map) else s)] for s in steps]
    )


def _code_of(value: Any) -> list[Any]:
    functions = list(dict.fromkeys(_own_functions(value)))
    for function in functions:  # Grows by the helpers that each one names.
        named = (own for outer in _outer(function).values() for own in _own_functions(outer))
        functions += [own for own in dict.fromkeys(named) if own not in functions]
    done = [step for function in functions for step in _instructions(function.__code__)]
    # A counter or a cache is no constant: it differs from one call of `prepare` to the next.
    assigned = {step.argval for step in done if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    mutates = any(
        step.opname in ("STORE_SUBSCR", "STORE_SLICE", "DELETE_SUBSCR")
        or (step.opname in ("LOAD_ATTR", "LOAD_METHOD") and step.argval in _MUTATORS)
        for step in done
    )
    return [
        _constant(part, containers=not mutates)
        for function in functions
        for part in (
            function.__code__,
            function.__defaults__,
            *(function.__kwdefaults__ or {}).values(),
            *(outer for name, outer in _outer(function).items() if name not in assigned),
        )
    ]


def _own_functions(value: Any) -> list[FunctionType]:
    """The user's code that runs when a function, an object or a step is called."""
    if isinstance(value, functools.partial):
        return _own_functions(value.func)
    if isinstance(value, MethodType):
        return _own_functions(value.__func__)
    found = [value, inspect.getattr_static(value, "__wrapped__", None)]
    if callable(value) or isinstance(value, Step):
        found += [
            member
            for kind in type(value).__mro__
            for name, member in vars(kind).items()
            if name == "__call__" or not name.startswith("__")
        ]
    return [each for each in found if isinstance(each, FunctionType) and not _is_installed(each)]


def _is_installed(function: FunctionType) -> bool:
    file, module = function.__code__.co_filename, function.__globals__.get("__name__", "")
    in_library = file.startswith(sysconfig.get_path("stdlib")) or "-packages" + os.sep in file
    return in_library or module.startswith("feedline.")


def _outer(function: FunctionType) -> dict[str, Any]:
    """The globals and the enclosing variables that a function names."""
    code, scope = function.__code__, function.__globals__
    names = (step.argval for step in _instructions(code) if step.opname == "LOAD_GLOBAL")
    found = {name: scope[name] for name in names if name in scope}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # It has no value yet.
            found[name] = cell.cell_contents
    return found


def _constant(value: Any, containers: bool, depth: int = 0) -> Any:
    """Code, numbers and text, also in tuples, and in lists, sets and dicts. None for the rest."""
    value = plain(value)
    if isinstance(value, Number | str | bytes | enum.Enum | os.PathLike):
        return value
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, _constant(value.co_consts, containers)]
    kinds = (tuple, frozenset, list, set, dict) if containers else (tuple, frozenset)
    if type(value) not in kinds or depth == _DEEPEST:
        return None
    items = value.items() if isinstance(value, dict) else value
    parts = [_constant(item, containers, depth + 1) for item in items]
    return parts if isinstance(value, tuple | list) else sorted(map(digest, parts))


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
