"""Images that belong together stay aligned, at 16 bits and with many bands too."""

import imagecodecs
import numpy as np
import pytest
from pictures import tiff

import feedline as fl

SIZES = [(20, 28), (24, 18), (19, 23)]
MOVES = {
    "crop": [fl.RandomCrop(12), fl.RandomHorizontalFlip(), fl.RandomVerticalFlip()],
    "pad": [fl.RandomCrop(30, pad_if_needed=True)],
    "reflect": [fl.Pad(3, padding_mode="symmetric"), fl.CenterCrop(16)],
    "turn": [fl.RandomRotation((90, 90), expand=True), fl.RandomCrop(12)],
    "quarter": [fl.RandomRotate90(), fl.RandomCrop(12)],
    "largest": [fl.RandomHorizontalFlip(), fl.PadToLargest(4, fill=0)],
}
FORMS = {
    "png": (3, imagecodecs.png_encode),
    "tiff": (13, lambda pixels: tiff(pixels, photometric="minisblack", planarconfig="contig")),
    "array": (13, np.asarray),
}


@pytest.mark.parametrize("moves", MOVES)
@pytest.mark.parametrize("form", FORMS)
def test_low_and_high_resolution_and_depth(form, moves):
    (bands, stored), rng = FORMS[form], np.random.default_rng(0)
    low = [rng.integers(1, 65536, (*size, bands), np.uint16) for size in SIZES]
    data = fl.from_arrays(
        [stored(own.repeat(3, 0).repeat(3, 1)) for own in low],
        low=list(map(stored, low)),
        depth=[imagecodecs.png_encode(own[..., 0].copy()) for own in low],
        kinds={"low": "image", "depth": "map"},
    )
    steps = fl.Decode(channels="all"), fl.Rescale(0, 65535), MOVES[moves]
    batch = fl.Loader(data, steps, batch_size=3).peek()
    assert batch["low"].shape[3] == bands and batch["depth"].max() > 60000
    assert np.array_equal(batch["image"], batch["low"].repeat(3, 1).repeat(3, 2))
    assert np.abs(batch["low"][..., 0] - batch["depth"]).max() < 0.1
