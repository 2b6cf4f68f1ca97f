"""The format of a loader's saved state, and what a state must match."""

import itertools
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from feedline.data.classes import old_order_advice
from feedline.data.dataset import Dataset
from feedline.errors import StateError
from feedline.order.fingerprint import step_fingerprint
from feedline.order.position import Checkpoint
from feedline.order.sampling import COMPUTED_ORDER, Sampling
from feedline.steps.decode import Decode
from feedline.steps.step import Step

#: Goes up with a change that earlier states cannot follow. New facts go into "sampling" and not
#: into new keys, as checkpoint libraries restore exactly the keys that `save` gives.
VERSION = 1
_BEFORE_BATCHING = "; in "

State = dict[str, Any]


def order_identity(data: Dataset, sampling: Sampling, buckets: str) -> State:
    """All that decides which sample stands at a position."""
    return {
        "seed": sampling.seed,
        "samples": len(data),
        "data": data.fingerprint(),
        "sampling": sampling.description + f", buckets={buckets}" * bool(buckets),
    }


def save(checkpoint: Checkpoint, identity: State, steps: Sequence[Step], batching: str) -> State:
    if batching:
        identity = identity | {"sampling": identity["sampling"] + _BEFORE_BATCHING + batching}
    pipeline = " ".join(map(step_fingerprint, steps))
    return {"version": VERSION, **checkpoint._asdict(), **identity, "pipeline": pipeline}


def read_checkpoint(state: Any) -> Checkpoint:
    if not isinstance(state, Mapping) or "version" not in state:
        found = (
            f"one with {list(state)[:8]}" if isinstance(state, Mapping) else type(state).__name__
        )
        raise StateError(f"load_state_dict takes the dict that state_dict gave, not {found}")
    if state["version"] != VERSION:
        raise StateError(
            f"the state has format version {state['version']}, and this feedline reads version "
            f"{VERSION}. Use the release that saved it, or start from an epoch with set_epoch."
        )
    epoch, position, first_epoch, on_last_batch = (_count(state, key) for key in Checkpoint._fields)
    return Checkpoint(epoch, position, min(first_epoch, epoch), bool(on_last_batch))


def sampling_for(state: Mapping[str, Any], sampling: Sampling, data: Dataset) -> Sampling:
    """A run keeps the kind of order that it began with. Those of 0.1.0 were all sorted."""
    if state.get("samples") != len(data):
        return sampling
    return sampling.with_order(computed=COMPUTED_ORDER in str(state.get("sampling")))


def batching_of(state: Mapping[str, Any]) -> str:
    return str(state.get("sampling")).partition(_BEFORE_BATCHING)[2]


def require_same_batching(checkpoint: Checkpoint, saved: str, own: str) -> None:
    if saved != own and 0 < checkpoint.position < sys.maxsize:
        raise StateError(
            f"with buckets, the order depends on the batches, and epoch {checkpoint.epoch} began "
            f"with {saved}. It cannot go on with {own}. Keep batch_size times the number of ranks "
            "as it was until that epoch ends, or start the next one with set_epoch."
        )


def require_match(
    state: Mapping[str, Any], identity: State, steps: Sequence[Step], data: Dataset
) -> None:
    sampling = str(state.get("sampling")).partition(_BEFORE_BATCHING)[0]
    may_be_old = state.get("samples") == len(data) and COMPUTED_ORDER not in sampling
    if may_be_old and state.get("data") != identity["data"]:
        identity = identity | {"data": data.source.first_fingerprint()}
    found = list(differences({**state, "sampling": sampling}, identity, "in the state"))
    saved = str(state.get("pipeline", "")).split()
    if len(steps) == len(saved) + 1 and steps[0] == Decode():
        steps = steps[1:]  # It ran on pixels then, which a default Decode leaves as they are.
    if step := _other_step(saved, steps):
        found.append(f"the pipeline differs: {step}")
    if found:
        after_replace = " If it was saved after replace(), make the same call before loading it."
        advice = old_order_advice(data.classes) * (state.get("data") != identity["data"])
        raise StateError(
            f"the state is from another loader: {'; '.join(found)}.{after_replace * bool(step)}"
            f"{advice} With strict=False, its epoch and position are taken anyway."
        )


def differences(theirs: Mapping[str, Any], ours: State, where: str) -> Iterator[str]:
    for key, own in ours.items():
        other = theirs.get(key)
        if other == own:
            continue
        if key == "samples":
            yield f"the data has {own} samples here and {other} {where}"
        elif key != "data":
            yield f"{key} is {own!r} here and {other!r} {where}"
        elif theirs.get("samples") == ours["samples"]:
            yield f"the data has as many samples {where}, but other names, labels or contents"


def _other_step(saved: list[str], steps: Sequence[Step]) -> str | None:
    for number, (old, step) in enumerate(itertools.zip_longest(saved, steps), 1):
        if step is None or old not in (step_fingerprint(step), step_fingerprint(step, True)):
            was = old.split(":")[0] if old else "missing"
            same_kind = " with other arguments" * (was == type(step).__name__)
            return f"step {number} is {step or 'missing'} here and {was}{same_kind} in the state"
    return None


def _count(state: Mapping[str, Any], key: str) -> int:
    # Checkpoint libraries may hand numbers back as arrays or tensors.
    value = state.get(key)
    if value is None or not hasattr(value, "__index__") or value < 0:
        raise StateError(f"the state is damaged: its {key!r} is {value!r}, not a whole number")
    return int(value)
