"""Refuses a pipeline that would run a store's steps a second time."""

import re
from collections.abc import Sequence

from feedline.errors import SpecError
from feedline.steps.decode import Decode
from feedline.steps.geometry.crop import CenterCrop
from feedline.steps.geometry.resize import Resize
from feedline.steps.step import Step

_DECODE = re.compile(r"\bDecode\((?:[^()]|\([^()]*\))*\)")


def refuse_repeats(notes: Sequence[str], steps: Sequence[Step]) -> None:
    """`notes` are a dataset's, which name the steps that its stores have been through."""
    if not notes:  # Most data has none, and its first batch need not wait for this import.
        return
    from feedline.formats.store.manifest import steps_text

    # Decoding again changes nothing, whatever the arguments were.
    stored = {_DECODE.sub("Decode()", note.partition("; ")[0]) for note in notes}
    for count in range(1, len(steps) + 1):
        start = _DECODE.sub("Decode()", steps_text(list(map(str, steps[:count]))))
        if f"store: {start}" in stored and not _is_harmless(steps[:count]):
            raise SpecError(
                f"the store has been through the first {count} steps of this pipeline already, "
                f"and they would run again. Give the loader pipeline.split({count})[1]."
            )


def _is_harmless(steps: Sequence[Step]) -> bool:
    """Whether running them on their own result changes nothing."""
    others = [step for step in steps if not isinstance(step, Decode)]
    return not others or (len(others) == 1 and isinstance(others[0], Resize | CenterCrop))
