"""A fingerprint follows what the user asked for, and nothing about the release or its libraries."""

import dataclasses
import re

import numpy as np
import pytest
from frozen.cases import STEPS, built, drawn, fingerprint

import feedline as fl
from feedline.order.fingerprint import describe, step_fingerprint
from feedline.store.identity import steps_fingerprint
from feedline.util.digest import digest


@pytest.mark.parametrize("case", STEPS)
def test_a_step_can_gain_an_argument(case):
    step = built(case)
    kind = type(step)
    later = dataclasses.make_dataclass(
        kind.__name__, [("novel", int, 0)], bases=(kind,), frozen=True, init=False
    )
    same, other = object.__new__(later), object.__new__(later)
    vars(same).update(vars(step))
    vars(other).update(vars(step), novel=1)
    assert step_fingerprint(step) == step_fingerprint(same) != step_fingerprint(other)
    assert steps_fingerprint([step]) == steps_fingerprint([same]) != steps_fingerprint([other])


@pytest.mark.parametrize(
    "case",
    [
        "Decode(exif=np.True_)",
        "Map(abs, input=np.str_('pil'), pure=np.True_)",
        "Pad(np.int32(3), fill=np.uint8(9), padding_mode=np.str_('edge'))",
        "RandomCrop(np.int64(24), pad_if_needed=np.True_)",
        "RandomHorizontalFlip(np.float32(0.25))",
        "Resize(np.array([3, 4]), np.str_('bicubic'), antialias=np.False_)",
    ],
)
def test_numpy_scalars_in_a_step_count_as_their_values(case):
    """NumPy 2 prints its scalars with their type, and NumPy 1 without."""
    plain = re.sub(r"np\.(True|False)_", r"\1", case)
    plain = re.sub(r"np\.\w+\((.*?)\)", r"\1", plain)
    assert fingerprint(case) == fingerprint(plain)
    assert steps_fingerprint([built(case)]) == steps_fingerprint([built(plain)])


def test_numpy_scalars_in_the_description_of_data_count_as_their_values():
    def described(whole, real):
        layout = fl.RecordLayout((whole(4), 4), label_bytes=whole(2), header_bytes=whole(8))
        spec = fl.Spec([whole(4), None, 3], "float32", (real(0), real(1)))
        return digest(layout, spec, whole(3), [real(2)], (real(1), (whole(2),)))

    assert described(np.int64, np.float32) == described(int, float)


@pytest.mark.parametrize("wrap", [lambda step: step, lambda step: fl.Views(2, step)])
def test_a_state_loads_under_either_spelling_of_the_first_defaults(wrap):
    def loader(**arguments):
        return fl.Loader(drawn(), [wrap(fl.Decode(**arguments))], batch_size=4)

    # Fingerprints leave defaults out, so these are also the states of the first release.
    for saved in {}, {"exif": True}:
        for spelling in {}, {"background": None}, {"exif": False, "background": None}:
            loader(**spelling | saved).load_state_dict(loader(**saved).state_dict())
    for saved, other in ({"exif": False}, {}), ({}, {"background": 0}), ({}, {"exif": True}):
        with pytest.raises(fl.FeedlineError, match="pipeline differs"):
            loader(**other).load_state_dict(loader(**saved).state_dict())


def test_a_changed_default_shows_in_a_caches_description_and_in_no_state():
    def blur(default):
        fields = [("radius", int, default)]
        return dataclasses.make_dataclass("Blur", fields, bases=(fl.Step,), frozen=True)()

    assert step_fingerprint(blur(1)) == step_fingerprint(blur(2))
    assert describe(blur(1), None) == describe(blur(1), None) != describe(blur(2), None)
