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
from collections.abc import Iterator, Mapping, Sequence
from numbers import Number
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from feedline.fields.schema import Schema
from feedline.formats.store.manifest import Job, is_of_first_release
from feedline.order.fingerprint import describe
from feedline.steps.decode import FIRST_DEFAULTS, Decode
from feedline.steps.python import Map
from feedline.steps.step import Step
from feedline.util.arguments import plain
from feedline.util.digest import digest
from feedline.util.texts import Texts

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
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR")
_NAME_LOADS = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_FAST")
_MOST_NESTING = 8
#: Where these keep the function that they stand for.
_WRAPPERS: dict[type, tuple[str, ...]] = {
    functools.partial: ("func",),
    functools.cached_property: ("func",),
    MethodType: ("__func__", "__self__"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget",),
}


def differences(stored: Job, job: Job, of_files: bool) -> list[str]:
    """How the job in a manifest differs from the one that is asked for.

    `of_files` says whether the data's images are encoded files, and not pixels.
    """
    if is_of_first_release(stored):  # Its digest of the steps cannot be made again.
        then, now = _texts(stored_steps(stored)), _texts(job["steps"])
        # Decode's new defaults do nothing to plain pixels. A Pillow image that they do change has
        # another content stamp now, so its store is not served.
        if not of_files and _texts(stored["steps"][:1]) == now[:1]:
            then[:1] = now[:1]
        stored = stored | {
            "steps_fingerprint": job["steps_fingerprint"] if then == now else None,
            "keeps_depth": False,
            "lossy_conversion": job["lossy_conversion"],  # See `may_lack_blending`.
        }
    found = [text for key, text in _DIFFERENCES.items() if stored.get(key) != job[key]]
    # Only the kinds that move decide what is stored.
    before, after = (own.get("kinds", {}) for own in (stored, job))
    same = Schema(before | after, before).targets == Schema(before | after, after).targets
    return found if same else [*found, "other kinds of fields"]


def ways_to_keep(stored: Job, job: Job, found: list[str]) -> str:
    """Sentences for the refusal of a store that only a new default keeps from being served."""
    advice = ""
    reads_the_same = _texts(stored["steps"]) == _texts(job["steps"])
    if (
        is_of_first_release(stored)
        and reads_the_same
        and _DIFFERENCES["steps_fingerprint"] in found
    ):
        advice += (
            " The defaults of Decode have changed since: it now turns photos upright and blends "
            "transparency. To keep the store, write Decode(exif=False, background=None), or open "
            "it with fl.open."
        )
    if job["keeps_depth"] and not stored.get("keeps_depth"):
        advice += (
            " It has 8 bits, and a pipeline that ends in floats keeps more. To keep the store, put "
            'ToDtype("uint8", scale=True) right after the steps that after= names, or open it with '
            "fl.open."
        )
    return advice


def _texts(steps: list[str]) -> list[str]:
    return [re.sub(r" at 0x\w+", "", step) for step in steps]


def stored_steps(stored: Job) -> list[str]:
    """As they are written today. The first release left out other defaults."""
    steps: list[str] = stored["steps"]
    return list(map(_with_first_defaults, steps)) if is_of_first_release(stored) else steps


def _with_first_defaults(step: str) -> str:
    if not (call := re.fullmatch(r"Decode\((.*)\)", step)):
        return step
    given = {name: ast.literal_eval(value) for name, value in re.findall(r"(\w+)=([^,]+)", call[1])}
    return str(Decode(**FIRST_DEFAULTS | given))


def may_lack_blending(stored: Job, job: Job, names: Texts) -> bool:
    """Whether a lossy store of the first release may have dropped an alpha channel."""
    blends = job["lossy_conversion"] and job["lossy_conversion"]["background"] is not None
    if not (is_of_first_release(stored) and blends):
        return False
    return not all(name.lower().endswith((".jpg", ".jpeg")) for name in names.tolist())


def steps_fingerprint(steps: Sequence[Step]) -> str:
    return digest([[describe(s), _code_of(s.fn if isinstance(s, Map) else s)] for s in steps])


def _code_of(value: Any) -> list[Any]:
    functions = _reachable_functions(value)
    done = [step for function in functions for step in _instructions(function.__code__)]
    # A counter or a cache is no constant: it differs from one call of `prepare` to the next.
    assigned = {step.argval for step in done if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    written = {id(each) for function in functions for each in _written_to(function)}
    return [
        _constant(part, written)
        for function in functions
        for part in (
            function.__code__,
            function.__defaults__,
            *(function.__kwdefaults__ or {}).values(),
            *(outer for name, outer in _outer(function).items() if name not in assigned),
        )
    ]


def _reachable_functions(value: Any) -> list[FunctionType]:
    """The user's functions that `value` may call: as `g()`, `self.g()` or `module.g()`.

    An attribute is looked up in classes and modules only, never in an instance.
    """
    found, size = {id(value): value}, 0
    while size != len(found):
        size, functions = len(found), list(filter(_is_users_function, found.values()))
        done = (step for function in functions for step in _instructions(function.__code__))
        names = {step.argval for step in done if step.opname in _ATTRIBUTE_LOADS}
        found |= {id(part): part for each in found.values() for part in _leads_to(each, names)}
    return functions


def _leads_to(value: Any, names: set[str]) -> list[Any]:
    """What a call of `value`, or of its attributes with these names, may run or read."""
    if _is_users_function(value):
        return [*_outer(value).values(), vars(value).get("__wrapped__")]
    for wrapper, attributes in _WRAPPERS.items():
        if isinstance(value, wrapper):
            return [getattr(value, attribute) for attribute in attributes]
    if isinstance(value, ModuleType):
        is_installed = _is_installed(vars(value).get("__file__") or "", value.__name__)
        scopes: list[Mapping[str, Any]] = [] if is_installed else [vars(value)]
    else:
        scopes = [vars(own) for own in (value if isinstance(value, type) else type(value)).__mro__]
    # A library may call any method of such an object, as torch calls `forward`.
    is_called = isinstance(value, Step) or (callable(value) and not isinstance(value, type))
    return [inspect.getattr_static(value, "__wrapped__", None)] + [
        member
        for scope in scopes
        for name, member in scope.items()
        if (name in names and (callable(member) or isinstance(member, (ModuleType, *_WRAPPERS))))
        or (is_called and _is_users_function(member) and (name == "__call__" or name[:2] != "__"))
    ]


def _is_users_function(value: Any) -> bool:
    return isinstance(value, FunctionType) and not _is_installed(
        value.__code__.co_filename, value.__globals__.get("__name__", "")
    )


def _is_installed(file: str, module: str) -> bool:
    in_python = file.startswith((sysconfig.get_path("stdlib"), "<frozen "))
    return in_python or "-packages" + os.sep in file or module.partition(".")[0] == "feedline"


def _written_to(function: FunctionType) -> list[Any]:
    """The globals, enclosing variables and defaults `x` in `x[...] = ...` or `x.append(...)`."""
    code = function.__code__
    steps = list(_instructions(code))
    # In the source text, such an expression starts where the name that it loads does.
    writes = {
        _start(step)
        for step in steps
        if step.opname in ("STORE_SUBSCR", "STORE_SLICE", "DELETE_SUBSCR")
        or (step.opname in _ATTRIBUTE_LOADS and step.argval in _MUTATORS)
    }
    lines = {line for line, _ in writes}
    names = set[str]()
    for step in steps:
        if "LOAD_FAST" in step.opname and isinstance(step.argval, tuple):
            # Two instructions in one, which has only the position of the first.
            names.update(step.argval if _start(step)[0] in lines else ())
        elif step.opname.startswith(_NAME_LOADS) and _start(step) in writes:
            names.add(step.argval)
    arguments = code.co_varnames[: code.co_argcount]
    defaults = dict(zip(arguments[::-1], (function.__defaults__ or ())[::-1], strict=False))
    values = _outer(function) | defaults | (function.__kwdefaults__ or {})
    return [value for name, value in values.items() if name in names]


def _start(step: dis.Instruction) -> tuple[int | None, int | None]:
    assert step.positions
    return step.positions.lineno, step.positions.col_offset


def _outer(function: FunctionType) -> dict[str, Any]:
    """The globals and the enclosing variables that a function names."""
    code, scope = function.__code__, function.__globals__
    names = (step.argval for step in _instructions(code) if step.opname == "LOAD_GLOBAL")
    found = {name: scope[name] for name in names if name in scope}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # It has no value yet.
            found[name] = cell.cell_contents
    return found


def _constant(value: Any, written: set[int], nesting: int = 0) -> Any:
    """Code, numbers and text, also in tuples, lists, sets and dicts. None for the rest.

    `written` has the ids of the containers to leave out.
    """
    is_written, value = id(value) in written, plain(value)
    if isinstance(value, Number | str | bytes | enum.Enum | os.PathLike):
        return value
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, _constant(value.co_consts, written)]
    is_container = type(value) in (tuple, frozenset, list, set, dict)
    if is_written or not is_container or nesting == _MOST_NESTING:
        return None
    items = value.items() if isinstance(value, dict) else value
    parts = [_constant(item, written, nesting + 1) for item in items]
    return parts if isinstance(value, tuple | list) else sorted(map(digest, parts))


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
