"""Decode(draft=True), against Pillow's `draft` and against exact decoding."""

import functools
import inspect
import io

import numpy as np
import pytest
from pictures import encoded, from_pil, photo
from PIL import Image, ImageOps

import feedline as fl
from feedline.errors import ArgumentError

CODINGS = {
    "4:2:0": {},
    "4:2:2": {"subsampling": "4:2:2"},
    "4:4:4": {"subsampling": "4:4:4"},
    "grey": {"channels": 1},
    "restarts": {"restart_marker_blocks": 5, "optimize": True},
    "best": {"quality": 100},
    "worst": {"quality": 1},
    "progressive": {"progressive": True},
    "progressive 4:2:2": {"progressive": True, "subsampling": "4:2:2"},
    "progressive grey": {"progressive": True, "channels": 1},
}
FILTERS = {"bilinear": Image.BILINEAR, "bicubic": Image.BICUBIC, "lanczos": Image.LANCZOS}


@functools.cache
def jpeg(height=331, width=413, channels=3, seed=0, turn=1, **options):
    exif = Image.Exif()
    exif[0x0112] = turn
    return encoded(photo(height, width, channels, seed), **{"quality": 90, "exif": exif} | options)


@functools.cache
def smooth(turn=1):
    """Without detail that a reduction would lose, so that only a shift makes a difference."""
    exif = Image.Exif()
    exif[0x0112] = turn
    coarse = Image.fromarray(np.random.default_rng(0).integers(30, 226, (8, 9, 3), np.uint8))
    return encoded(np.asarray(coarse.resize((411, 331), Image.BICUBIC)), quality=95, exif=exif)


def pillow_draft(file, factor):
    image = Image.open(io.BytesIO(file))
    width, height = image.size
    assert image.draft(None, (width // factor, height // factor))[1][2] == width / factor
    return image.convert("RGB")


def pillow_resized(file, factor, window, size, filter=Image.BILINEAR):
    """`window` is (top, left, height, width) at full size. Only the pixels under it are read."""
    top, left, height, width = window
    box = np.array([left, top, left + width, top + height]) / factor
    cover = np.r_[np.floor(box[:2]), np.ceil(box[2:])]
    part = pillow_draft(file, factor).crop(tuple(cover))
    return from_pil(part.resize(size[::-1], filter, tuple(box - np.tile(cover[:2], 2))))


def crop(window, of=(331, 413)):
    top, left, height, width = window
    return fl.Pad((-left, -top, left + width - of[1], top + height - of[0]))


def drafted(file, *steps, **options):
    return fl.Pipeline(fl.Decode(draft=True), *steps, **options)(file, seed=0)


def exact(file, *steps):
    return fl.Pipeline(fl.Decode(), *steps)(file, seed=0)


def distance(one, other):
    return np.abs(one.astype(np.float64) - other)


@pytest.mark.parametrize("coding", CODINGS)
def test_the_reduced_pixels_are_pillows(simd_level, coding):
    rng = np.random.default_rng(0)
    # Wider than one run of the reader at an eighth, and so narrow that chroma is not interpolated.
    for size in [(75, 2221), (48, 8), (41, 17)]:
        file = jpeg(*size, **CODINGS[coding])
        for factor in (2, 4, 8):
            expected = from_pil(pillow_draft(file, factor))
            rows, columns = size[0] // factor, size[1] // factor
            corners = [(0, 0), *rng.integers(0, [rows, columns], (2, 2)).tolist()]
            for top, left in corners:
                window = np.array([top, left, rows - top, columns - left])
                steps = crop((window * factor).tolist(), size), fl.Resize(window[2:].tolist())
                assert np.array_equal(drafted(file, *steps), expected[top:rows, left:columns])


@pytest.mark.parametrize("filter", FILTERS)
def test_the_resize_takes_the_exact_window_at_the_largest_reduction(filter):
    rng = np.random.default_rng(1)
    for trial, factor in enumerate([2, 4, 8] * 6):
        file = jpeg(**list(CODINGS.values())[trial % 4])
        top, left, below, right = rng.integers(0, 60, 4) * (trial >= 3)
        window = [int(n) for n in (top, left, 331 - top - below, 413 - left - right)]
        # One side alone decides, and one more pixel on it would need the next larger scale.
        size = [window[2] // factor, window[3] // factor]
        size[trial % 2] //= 3
        found = drafted(file, crop(window), fl.Resize(size, filter))
        expected = pillow_resized(file, factor, window, size, FILTERS[filter])
        assert distance(found, expected).max() <= 2

        shifted = [window[0], window[1] + 1, window[2], window[3] - 1]
        assert (
            distance(found, pillow_resized(file, factor, shifted, size, FILTERS[filter])).max() > 2
        )
        size[1 - trial % 2] += 1
        found = drafted(file, crop(window), fl.Resize(size, filter))
        expected = pillow_resized(file, factor // 2, window, size, FILTERS[filter])
        assert distance(found, expected).max() <= 2


@pytest.mark.parametrize("turn", range(1, 9))
@pytest.mark.parametrize(
    "resize",
    [
        fl.Resize((30, 30)),
        fl.Resize((30, 30), antialias=False),
        fl.Resize((30, 30), convention="tf"),
        fl.Resize((30, 30), "area", convention="tf"),
        fl.Resize((30, 30), "bicubic", convention="tf1"),
    ],
)
def test_turns_flips_and_crops_do_not_shift_the_picture(turn, resize):
    file = smooth(turn)
    size = ImageOps.exif_transpose(Image.open(io.BytesIO(file))).size[::-1]
    for flips in [], [fl.RandomHorizontalFlip(1), fl.RandomVerticalFlip(1)]:
        found = drafted(file, crop((3, 13, 290, 301), size), flips, resize)

        def error(down, across, flips=flips, found=found):
            moved = exact(file, crop((3 + down, 13 + across, 290, 301), size), flips, resize)
            return distance(found, moved)[1:-1, 1:-1].mean()

        # One pixel of the file is an eighth of a reduced one.
        assert 0 < error(0, 0) < min(error(1, 0), error(-1, 0), error(0, 1), error(0, -1))


@pytest.mark.parametrize(
    "steps",
    [
        [],
        [fl.CenterCrop(32)],
        [fl.Resize(166)],
        [fl.Resize((20, 300))],
        [fl.Resize(30, "nearest")],
        [fl.Resize(30, "nearest", convention="tf")],
        [fl.Pad(3), fl.Resize(30)],
        [fl.GaussianBlur(5), fl.Resize(30)],
        [fl.Map(np.copy), fl.Resize(30)],
        [fl.Resize(300), fl.Resize(30)],
    ],
)
def test_it_has_no_effect_unless_the_next_resize_halves_the_image(steps):
    assert np.array_equal(drafted(jpeg(), steps), exact(jpeg(), steps))


def test_it_has_no_effect_on_other_images():
    pixels, cmyk = photo(90, 90), io.BytesIO()
    Image.fromarray(pixels).convert("CMYK").save(cmyk, "JPEG")
    for image in pixels, encoded(pixels, "PNG"), encoded(pixels, "WEBP"), cmyk.getvalue():
        assert np.array_equal(drafted(image, fl.Resize(10)), exact(image, fl.Resize(10)))


def test_the_view_that_needs_most_pixels_decides():
    views = fl.Views([[fl.Resize((20, 20))], [fl.Resize((80, 80))]])
    for view in drafted(jpeg(), views):
        assert (
            distance(view, pillow_resized(jpeg(), 4, (0, 0, 331, 413), view.shape[:2])).max() <= 1
        )
    views = fl.Views([[fl.Resize((20, 20))], [fl.CenterCrop(20)]])
    assert all(map(np.array_equal, drafted(jpeg(), views), exact(jpeg(), views)))


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos") / "one"
    folder.mkdir()
    for number, options in enumerate(CODINGS.values()):
        (folder / f"{number}.jpg").write_bytes(jpeg(turn=1 + number % 8, **options))
    return fl.open(folder.parent)


def images(data, pipeline, batch_size=4, **options):
    with fl.Loader(data, pipeline, batch_size=batch_size, epochs=2, **options) as loader:
        return np.concatenate([batch["image"] for batch in loader]), loader.stats()["cache_hits"]


RANDOM = fl.Pipeline(fl.Decode(draft=True), fl.RandomResizedCrop(24), fl.RandomHorizontalFlip())
FIXED = fl.Pipeline(fl.Decode(draft=True), fl.CenterCrop(300), fl.Resize(30), fl.RandomCrop(24))


@pytest.mark.parametrize("pipeline", [RANDOM, FIXED], ids=["random", "fixed"])
def test_no_setting_of_the_loader_changes_a_bit(simd_level, photos, pipeline, cache_folder):
    expected, _ = images(photos, pipeline, threads=1)
    assert not np.array_equal(expected, images(photos, [fl.Decode(), *pipeline.steps[1:]])[0])
    for options in [{"batch_size": 1}, {"threads": 3}, {"cache": "auto"}, {"cache": "memory"}]:
        assert np.array_equal(images(photos, pipeline, **options)[0], expected)
    assert np.array_equal(images(photos, fl.Pipeline(pipeline.steps, optimise=False))[0], expected)
    assert np.array_equal(images(photos, [pipeline, fl.Map(np.copy)])[0], expected)
    images(photos, pipeline, cache="index")
    indexed, hits = images(photos, pipeline, cache="index")
    assert hits and np.array_equal(indexed, expected)


def test_views_that_run_apart_are_exact(photos):
    later = fl.Views([[fl.Resize((20, 20))], [fl.Map(np.copy)]]), fl.PadToLargest()
    found, expected = (
        fl.Loader(photos, [fl.Decode(draft=draft), *later], batch_size=4).peek()["image"]
        for draft in (True, False)
    )
    assert all(map(np.array_equal, found, expected))


def test_a_cache_keeps_it_only_with_its_resize(photos, cache_folder):
    images(photos, FIXED, cache="after-3")
    cached, hits = images(photos, FIXED, cache="after-3")
    assert hits and np.array_equal(cached, images(photos, FIXED)[0])
    for pipeline, cache in (RANDOM, "after-1"), (FIXED, "after-2"):
        with pytest.raises(ArgumentError, match="draft Decode without its resize"):
            images(photos, pipeline, cache=cache)


@pytest.mark.parametrize(("pipeline", "stored"), [(RANDOM, 0), (FIXED, 3)], ids=["random", "fixed"])
def test_a_store_keeps_it_only_with_its_resize(photos, pipeline, stored, tmp_path):
    once, rest = pipeline.split()
    assert len(once) == stored
    store = fl.prepare(photos, pipeline, to=tmp_path / "store")
    assert np.array_equal(images(store, rest)[0], images(photos, pipeline)[0])
    with pytest.raises(ArgumentError, match=f"without the resize .* Pass after={stored}"):
        pipeline.split(1)
    with pytest.raises(fl.errors.FeedlineError, match="other steps"):
        fl.prepare(photos, [fl.Decode(), *pipeline.steps[1:]], to=tmp_path / "store")


@pytest.mark.parametrize(
    "steps",
    [
        [fl.RandomResizedCrop(24), fl.RandomHorizontalFlip(), fl.RecordGeometry()],
        [fl.Mosaic(32), fl.RandomCrop(40)],
    ],
    ids=["crop", "mosaic"],
)
def test_only_the_images_pixels_change(steps):
    rng = np.random.default_rng(0)
    samples = [
        {
            "image": smooth(turn),
            "mask": rng.integers(0, 5, (331, 411), np.uint8),
            "boxes": np.array([[0.2, 0.3, 0.8, 0.9]], np.float32),
            "keypoints": np.array([[[0.5, 0.4, 2], [0.6, 0.5, 2]]], np.float32),
        }
        for turn in (1, 3, 6, 7)
    ]
    data = fl.from_sequence(samples, kinds={"keypoints": "keypoints(0-1)"})
    found, expected = (
        fl.Loader(data, [fl.Decode(draft=draft), *steps], batch_size=4).peek()
        for draft in (True, False)
    )
    assert 0 < distance(found.pop("image"), expected.pop("image")).mean() < 2
    assert {"mask", "boxes", "keypoints"} <= found.keys()
    np.testing.assert_equal(found, expected)


def test_explain_says_that_it_is_approximate():
    assert "step 1 Decode(draft=True) is approximate" in RANDOM.explain()
    assert "approximate" not in fl.recipes.imagenet().explain()


def test_recipes_that_begin_with_a_resize_pass_it_on():
    others = set()
    for name in fl.recipes.__all__:
        recipe = getattr(fl.recipes, name)
        arguments = inspect.signature(recipe).parameters
        if "draft" not in arguments:
            others.add(name)
            continue
        for mode in [{"train": True}, {"train": False}] if "train" in arguments else [{}]:
            assert recipe(**mode, draft=True).steps[0] == fl.Decode(draft=True)
    assert others == {"cifar10", "ssd", "super_resolution"}
