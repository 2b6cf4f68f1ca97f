import numpy as np
import pytest
from pictures import encoded, jpegs, noise, photo

import feedline as fl
from feedline.engine.slices.images import Images
from feedline.errors import ArgumentError

FILES = [*jpegs(7), encoded(photo(50, 60), "PNG"), encoded(photo(45, 45, channels=1))]
DATA = fl.from_arrays(FILES, np.arange(len(FILES)))
LARGE = [fl.RandomResizedCrop(32, scale=(0.4, 1)), fl.RandomHorizontalFlip(), fl.Rescale()]
SMALL = [fl.RandomResizedCrop(12, scale=(0.05, 0.4)), fl.RandomVerticalFlip()]
DINO = fl.Views([LARGE] * 2 + [SMALL] * 8)


def first_batch(*steps, data=DATA, optimise=True, **options):
    options.setdefault("batch_size", len(data))
    return fl.Loader(data, fl.Pipeline(*steps, optimise=optimise), **options).peek()


def test_views_differ_in_steps_size_and_draws():
    batch = first_batch(fl.Decode(), DINO)
    assert [(view.shape, view.dtype) for view in batch["image"]] == (
        [((9, 32, 32, 3), np.float32)] * 2 + [((9, 12, 12, 3), np.uint8)] * 8
    )
    assert len({view[0].tobytes() for view in batch["image"]}) == 10
    assert batch["label"].tolist() == list(range(9))


def test_decoding_only_the_region_of_the_views_changes_no_bit():
    plain = first_batch(fl.Decode(), DINO, optimise=False)["image"]
    inside = fl.Views([fl.Pipeline(fl.Decode(), view) for view in DINO.views])
    for steps in (fl.Decode(), DINO), (inside,):
        views = first_batch(*steps, threads=3)["image"]
        assert all(np.array_equal(*pair) for pair in zip(plain, views, strict=True))


def test_ten_views_take_one_read_and_one_decode(monkeypatch):
    reads, decodes, for_the_core = [], [], Images.for_the_core

    class Counting:
        def __len__(self):
            return 7

        def __getitem__(self, index):
            reads.append(index)
            return {"image": FILES[index]}

    def counted(images):
        groups = for_the_core(images)
        decodes.extend(row for group in groups for row in group.rows)
        return groups

    data = fl.from_sequence(Counting())
    reads.clear()
    monkeypatch.setattr(Images, "for_the_core", counted)
    first_batch(fl.Decode(), DINO, data=data, threads=1)
    assert reads == decodes == list(range(7))
    assert "one decode of the region" in fl.Pipeline(fl.Decode(), DINO).explain()


def test_steps_before_views_are_shared_and_steps_after_are_drawn_apart():
    first, second = first_batch(fl.Decode(), fl.RandomCrop(20), fl.Views(2))["image"]
    assert np.array_equal(first, second)
    first, second = first_batch(fl.Decode(), fl.Views(2), fl.RandomCrop(20))["image"]
    assert not np.array_equal(first, second)


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize("dtype", ["uint8", "float16", "bfloat16", "float32"])
@pytest.mark.parametrize(("channels", "size"), [(3, (9, 21)), (1, (9, 21)), (3, (5, 1)), (1, 1)])
def test_stacked_views_are_the_list_joined_along_the_channels(layout, dtype, channels, size):
    def made(stack):
        views = fl.Views(3, fl.RandomResizedCrop(size), fl.ToDtype(dtype), stack=stack)
        return first_batch(fl.Decode(channels), views, layout=layout, batch_size=11, last="pad")

    assert np.array_equal(
        made("channels")["image"], np.concatenate(made(None)["image"], layout.index("C"))
    )


def test_views_that_cannot_be_stacked_or_share_a_decode_are_refused_at_once():
    with pytest.raises(fl.SpecError, match=r"one size.*view 1 ends as uint8\[8, 8, 3\].*view 2"):
        fl.Pipeline(fl.Decode(), fl.Views([fl.CenterCrop(8), fl.CenterCrop(9)], stack="channels"))
    with pytest.raises(fl.SpecError, match="one size and dtype"):
        fl.Pipeline(fl.Decode(), fl.Views([[], fl.Rescale()], stack="channels"))
    for other in fl.Map(bytes), fl.Decode(exif=True):
        with pytest.raises(fl.SpecError, match="share one decode"):
            first_batch(fl.Views([fl.Decode(), other]))
    with pytest.raises(ArgumentError, match="one Views step"):
        fl.Pipeline(fl.Views(2, fl.Views(2)))


def test_a_function_in_one_view_leaves_the_others_alone():
    def scribble(image):
        image[:] = 7
        return image

    image = noise(9, 9)
    views = fl.Pipeline(fl.Views([[], fl.Map(scribble), fl.RandomHorizontalFlip(1)]))(image)
    assert np.array_equal(views, [image, np.full_like(image, 7), image[:, ::-1]])
    assert np.array_equal(image, noise(9, 9))


@pytest.mark.parametrize("last", ["keep", "pad", "drop"])
def test_a_sample_that_one_view_refuses_is_skipped_in_all(last):
    images = [np.full((side, side, 3), side, np.uint8) for side in (9, 4, 8)]
    views = fl.Views([fl.Resize((2, 2)), [fl.Map(np.copy), fl.RandomCrop(6)]])
    with pytest.warns(fl.DataWarning, match="too few"):
        loader = fl.Loader(fl.from_arrays(images), views, batch_size=3, last=last, on_error="skip")
        (batch,) = loader
    sides = np.array([9, -1, 8, 0])[batch["index"]]
    assert all(np.array_equal(view[:, 0, 0, 0], sides) for view in batch["image"])


def test_a_field_that_a_function_adds_in_views_has_a_batch_for_each():
    def turn(sample, rng):
        turns = rng.integers(4)
        return {**sample, "image": np.rot90(sample["image"], turns), "turns": turns}

    views = fl.Views(2, fl.Map(turn, "sample", rng=True))
    upright = first_batch(fl.Decode(), fl.CenterCrop(8))["image"]
    batch = first_batch(fl.Decode(), fl.CenterCrop(8), views)
    assert batch["label"].shape == (9,) and not np.array_equal(*batch["turns"])
    for images, turns in zip(batch["image"], batch["turns"], strict=True):
        assert np.array_equal(images, list(map(np.rot90, upright, turns)))
    with pytest.raises(fl.SpecError, match="changes 'label', which all views share"):
        first_batch(fl.Decode(), fl.Views(2, fl.Map(lambda s: {"label": -1}, "sample")))
