"""What the call stack tells: which code asks a loader for something, and from which loop."""

import dis
import functools
import itertools
import sys
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import NamedTuple


class Call(NamedTuple):
    """Where a function stands. A frame would keep the function's variables alive."""

    code: CodeType
    offset: int


def callers() -> Iterator[FrameType]:
    """The frames outside feedline, from the innermost."""
    frame: FrameType | None = sys._getframe()
    while frame:
        if module_of(frame).partition(".")[0] != "feedline":
            yield frame
        frame = frame.f_back


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", ""))


def call_stack() -> list[Call]:
    return [Call(frame.f_code, frame.f_lasti) for frame in callers()]


def is_inside_loop(asked: list[Call], now: list[Call]) -> bool:
    """Whether `now` lies in the body of a `for` loop that was fetching an item at `asked`."""
    # Both stacks are the same from the outermost call down to the function that has moved on.
    for depth, (then, here) in enumerate(zip(reversed(asked), reversed(now), strict=False), 1):
        if then != here:
            loop, body = _instruction(then)
            # Between the loop and the loader, only generators that pass items on, as tqdm's does.
            between = {_instruction(call)[0].opname for call in asked[:-depth]}
            return (
                then.code is here.code
                and loop.opname == "FOR_ITER"
                and body <= here.offset < loop.argval
                and between <= {"FOR_ITER", "SEND"}
            )
    return False


def _instruction(call: Call) -> tuple[dis.Instruction, int]:
    """The one that is being run, and the offset of the next."""
    pairs = itertools.pairwise(_instructions(call.code))
    return next((one, after.offset) for one, after in pairs if after.offset > call.offset)


@functools.lru_cache(16)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    return list(dis.get_instructions(code))
