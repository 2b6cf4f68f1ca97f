"""Steps for captions. They leave pixels alone, so they may stand anywhere in a pipeline."""

import copy
import functools
import threading
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

import numpy as np

from feedline.errors import ArgumentError
from feedline.fields.schema import Schema
from feedline.steps.batch.step import BatchStep, WholeBatch
from feedline.steps.step import Check, Probability, Refusal
from feedline.util.arguments import is_from, one_of, whole
from feedline.util.rng import Draws

# A model with a context of up to this many tokens, such as CLIP, is fed all of it.
_LONGEST_PADDED = 128
# Hugging Face's tokenizers change their settings in each call, and others keep caches.
_ONE_CALL_AT_A_TIME = threading.Lock()


class _TextStep(BatchStep):
    reads_images = False
    field: str

    def check_data(self, schema: Schema) -> None:
        if self.field not in schema:
            names = [name for name, own in schema.items() if own.kind == "text"]
            remedy = f"Pass field={names[0]!r}." if names else "Name the captions with open(text=)."
            raise Refusal(f"data with the field {self.field!r}", remedy)

    def texts(self, batch: WholeBatch) -> list[str]:
        self.check_data(batch.schema)
        texts = list(batch.fields[self.field])
        if not set(map(type, texts)) <= {str, np.str_}:
            kinds = f'kinds={{"{self.field}": "text"}}'
            raise Refusal(f"a str for each sample in {self.field!r}", f"Pass {kinds} to the data.")
        return texts


@dataclass(frozen=True)
class DropCaption(_TextStep):
    """With probability `p`, replace a sample's caption, as classifier-free guidance needs."""

    p: Probability = 0.1
    replacement: str = ""
    field: str = "text"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.replacement, str):
            raise ArgumentError(f"replacement must be a str, not {self.replacement!r}")

    @property
    def random(self) -> bool:
        return True

    def apply(self, batch: WholeBatch, rng: Draws) -> None:
        assert batch.draws is not None
        texts = self.texts(batch)
        for row in batch.rows[rng.for_samples(batch.draws).uniform() < self.p].tolist():
            texts[row] = self.replacement
        batch.fields[self.field] = texts


@dataclass(frozen=True)
class Tokenize(_TextStep):
    """Run a tokenizer once on the captions of each batch, on a worker thread. The text stays.

    A Hugging Face tokenizer adds its own fields, such as `input_ids` and `attention_mask`. Any
    other callable gets a list of `str`. An array that it returns becomes `input_ids`, and a dict
    of arrays becomes those fields.

    Args:
        max_length: For Hugging Face: longer captions are cut. By default, the tokenizer's limit.
        padding: For Hugging Face: "max_length" or "longest". The default is "max_length" if that is
            given or the tokenizer's limit is at most 128 tokens, as CLIP's and SigLIP's are.
        suffix: Goes after the names of the new fields, for a model with two tokenizers.
    """

    adds = None

    tokenizer: Callable[..., Any]
    max_length: Annotated[int | None, Check(whole, 1)] = None
    _: KW_ONLY
    padding: Annotated[str | None, Check(one_of, ("max_length", "longest"))] = None
    field: str = "text"
    suffix: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        if is_from(self.tokenizer, "transformers") and hasattr(self.tokenizer, "tokenizer"):
            self.settle(tokenizer=self.tokenizer.tokenizer)  # That of a processor.
        if not callable(self.tokenizer):
            raise ArgumentError(f"Tokenize takes a tokenizer or a function, not {self.tokenizer!r}")
        if not is_from(self.tokenizer, "transformers") and (self.max_length or self.padding):
            raise ArgumentError(
                "max_length and padding are for Hugging Face tokenizers. Give any other its "
                "settings with functools.partial."
            )
        self._encode  # noqa: B018 - Copies the tokenizer before any thread uses it.

    @functools.cached_property
    def _encode(self) -> Callable[[list[str]], Any]:
        tokenizer: Any = self.tokenizer
        if not is_from(tokenizer, "transformers"):
            return self.tokenizer
        is_short = self.max_length or tokenizer.model_max_length <= _LONGEST_PADDED
        # A copy, since the training script may use its own while a worker is in this one.
        return functools.partial(
            copy.deepcopy(tokenizer),
            padding=self.padding or ("max_length" if is_short else "longest"),
            truncation=True,
            max_length=self.max_length,
            return_tensors="np",
        )

    def apply(self, batch: WholeBatch, rng: Draws) -> None:
        texts = self.texts(batch)
        given = texts or [""]  # Tokenizers refuse an empty list.
        with _ONE_CALL_AT_A_TIME:
            result = self._encode(given)
            named = result if isinstance(result, Mapping) else {"input_ids": result}
            arrays = {name: np.asarray(value).copy() for name, value in named.items()}
        for name, array in arrays.items():
            if array.shape[:1] != (len(given),) or array.dtype.kind not in "biuf":
                raise TypeError(f"it must return a row of numbers for each text, unlike {name!r}")
            batch.fields[name + self.suffix] = array[: len(texts)]
