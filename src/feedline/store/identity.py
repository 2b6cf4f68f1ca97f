"""A digest of steps that changes whenever their results may, functions' code included."""

import dataclasses
import dis
import enum
import functools
import os
import re
import sysconfig
import types
from collections.abc import Iterator, Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np

from feedline.sources.source import digest
from feedline.steps.step import Step

_MUTATORS = {"add", "append", "clear", "extend", "insert", "pop", "setdefault", "update"}
_LOADS = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR")
_STORES = ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR")


def steps_digest(steps: Sequence[Step]) -> str:
    return digest(_described(tuple(steps), ()))


def _described(value: Any, within: tuple[int, ...]) -> Any:
    if value is None or isinstance(value, Number | str | bytes | enum.Enum | os.PathLike):
        return value
    if id(value) in within:
        return "itself"

    def of(*parts: Any) -> list[Any]:
        return [_described(part, (*within, id(value))) for part in parts]

    if isinstance(value, np.ndarray):
        return of(value.tolist()) if value.dtype.hasobject else value
    if isinstance(value, list | tuple):
        return of(*value)
    if isinstance(value, set | frozenset):
        return sorted(digest(part) for part in of(*value))
    if isinstance(value, Mapping):
        return of(*value.items())
    if isinstance(value, functools.partial):
        return of(value.func, value.args, value.keywords)
    if isinstance(value, types.MethodType):
        return of(value.__func__, value.__self__)
    if isinstance(value, types.CodeType):
        return of(value.co_code, value.co_consts, value.co_names)
    if isinstance(value, types.FunctionType) and not _is_installed(value):
        return of(value.__code__, value.__defaults__, value.__kwdefaults__, _variables(value))
    if isinstance(value, Step) and dataclasses.is_dataclass(value):
        # Without the defaults, a step can gain an argument and still match older stores.
        given = {
            field.name: own
            for field in dataclasses.fields(value)
            if field.compare and repr(own := getattr(value, field.name)) != repr(field.default)
        }
        return of(type(value).__name__, given)
    if name := getattr(value, "__qualname__", None) or getattr(value, "__name__", None):
        return of(name, getattr(value, "__wrapped__", None))
    if hasattr(value, "__array__"):
        return of(value.tolist() if hasattr(value, "tolist") else np.asarray(value))
    if hasattr(value, "state_dict"):  # A torch module: its repr leaves the weights out.
        return of(_without_addresses(repr(value)), value.state_dict(), *_own_methods(value))
    if methods := _own_methods(value):
        changed = {n for m in methods if m.__name__ != "__init__" for n in _changed(m.__code__)}
        state = {k: v for k, v in getattr(value, "__dict__", {}).items() if k not in changed}
        return of(type(value).__name__, methods, state)
    return _without_addresses(repr(value)) if callable(value) else type(value).__name__


def _without_addresses(text: str) -> str:
    return re.sub(r" at 0x[0-9a-fA-F]+", "", text)


def _is_installed(function: types.FunctionType) -> bool:
    """A library's function is known by its name. Following it would lead through the library."""
    file = function.__code__.co_filename
    in_library = file.startswith(sysconfig.get_path("stdlib")) or "-packages" + os.sep in file
    return in_library and not function.__closure__


def _own_methods(value: Any) -> list[types.FunctionType]:
    return [
        member
        for kind in type(value).__mro__
        for member in vars(kind).values()
        if isinstance(member, types.FunctionType)
        and not member.__closure__
        and not _is_installed(member)
    ] + [
        member
        for member in vars(type(value)).values()
        if isinstance(member, types.FunctionType) and member.__closure__ and callable(value)
    ]


def _variables(function: types.FunctionType) -> dict[str, Any]:
    """The outer variables that a function reads, without the counters and caches that it writes."""
    code, found = function.__code__, {}
    for step in _instructions(code):
        if step.opname == "LOAD_GLOBAL" and step.argval in function.__globals__:
            found[step.argval] = function.__globals__[step.argval]
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        found[name] = cell.cell_contents
    changed = _changed(code)
    return {name: value for name, value in found.items() if name not in changed}


def _changed(code: types.CodeType) -> set[str]:
    steps = list(_instructions(code))
    return {step.argval for step in steps if step.opname in _STORES} | {
        load.argval
        for load, after, then in zip(steps, steps[1:], steps[2:], strict=False)
        if load.opname in _LOADS
        and (
            (after.opname in ("LOAD_ATTR", "LOAD_METHOD") and after.argval in _MUTATORS)
            or (after.opname.startswith("LOAD") and then.opname in ("STORE_SUBSCR", "COPY"))
        )
    }


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _instructions(constant)
