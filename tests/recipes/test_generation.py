"""The recipes for images with text and for generative models, beside their references."""

import numpy as np
import pytest
from augmenting import alike, gap, many_draws, run
from pictures import encoded, noise, photo, to_pil
from PIL import Image, ImageFilter
from timm.data import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD
from torchvision import transforms as T

import feedline as fl
from feedline.errors import ArgumentError, FeedlineError

IMAGES = [photo(75, 101), photo(333, 141, seed=1), photo(20, 31, seed=2)]
BICUBIC = T.InterpolationMode.BICUBIC


def levels(unit_interval):
    return (unit_interval + 1) * 127.5


def test_clip_is_openclips():
    values = [T.ToTensor(), T.Normalize(OPENAI_CLIP_MEAN, OPENAI_CLIP_STD)]
    theirs = T.Compose([T.Resize(32, BICUBIC), T.CenterCrop(32), *values])
    for image in IMAGES:
        expected = theirs(to_pil(image)).permute(1, 2, 0).numpy()
        assert gap(fl.recipes.clip(False, 32)(image), expected) <= 2 / 255 / 0.26
    crop = T.RandomResizedCrop(224, (0.9, 1), interpolation=BICUBIC)
    assert fl.recipes.clip() == fl.from_torchvision([crop, *values])


def test_siglip_stretches():
    for image in IMAGES:
        theirs = to_pil(image).resize((32, 32), Image.BICUBIC)
        assert np.abs(levels(fl.recipes.siglip(32)(image)) - theirs).max() <= 2


def adm_crop(image, size, halving=True):
    while halving and min(image.size) >= 2 * size:
        image = image.resize((image.width // 2, image.height // 2), Image.BOX)
    scale = size / min(image.size)
    pixels = np.asarray(image.resize([round(n * scale) for n in image.size], Image.BICUBIC))
    top, left = (np.array(pixels.shape[:2]) - size) // 2
    return pixels[top : top + size, left : left + size]


def test_dit_is_adms_centre_crop():
    for image in *IMAGES, photo(64, 97), photo(63, 200):
        ours = levels(fl.recipes.dit(32, flip=False)(encoded(image, "PNG")))
        assert np.abs(ours - adm_crop(to_pil(image), 32)).max() <= 2
    ours = levels(fl.recipes.dit(32, flip=False)(IMAGES[1]))
    assert np.abs(ours - adm_crop(to_pil(IMAGES[1]), 32, halving=False)).max() > 2
    assert len({fl.recipes.dit(8)(IMAGES[0], seed).tobytes() for seed in range(12)}) == 2


@pytest.mark.parametrize("center_crop", [False, True])
def test_text_to_image_says_where_its_crop_lies(center_crop):
    data = fl.from_arrays([encoded(image, "PNG") for image in IMAGES] * 4)
    recipe = fl.recipes.text_to_image(32, center_crop=center_crop, flip=True)
    batch, flips = fl.Loader(data, recipe, batch_size=12).peek(), set()
    assert batch["target_size"].tolist() == [[32, 32]] * 12
    for row, image in enumerate(IMAGES * 4):
        assert tuple(batch["original_size"][row]) == image.shape[:2]
        resized = np.asarray(T.Resize(32, T.InterpolationMode.LANCZOS)(to_pil(image)))
        flips.add(flipped := batch["transform"][row, 0, 0] < 0)
        top, left = batch["crop_top_left"][row]
        theirs = resized[:, :: -1 if flipped else 1][top : top + 32, left : left + 32]
        assert np.abs(levels(batch["image"][row]) - theirs).max() <= 2
    assert flips == {False, True}
    assert (len(np.unique(batch["crop_top_left"], axis=0)) == 3) == center_crop


def test_dino_has_the_papers_views():
    views = fl.recipes.dino()(encoded(IMAGES[0]))
    assert [view.shape[0] for view in views] == [224] * 2 + [96] * 8
    first, second, *small = fl.recipes.dino().steps[1].views
    colours = [T.RandomApply([T.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8), T.RandomGrayscale(0.2)]
    for view, size, scale, blur in (
        (first, 224, (0.4, 1), 1),
        (second, 224, (0.4, 1), 0.1),
        (small[7], 96, (0.05, 0.4), 0.5),
    ):
        moves = [T.RandomResizedCrop(size, scale, interpolation=BICUBIC), T.RandomHorizontalFlip()]
        assert view[:4] == fl.from_torchvision([moves, colours]).steps[1:]
        assert view[4].p == blur
    assert (first[5:], second[5:], small[0][5:]) == ((), (fl.RandomSolarize(128, 0.2),), ())
    (blur,) = first[4].transforms
    assert alike(many_draws(blur, 500)["sigma"], np.linspace(0.1, 2, 500))
    for radius in 0.8, 2:
        ours = run(fl.GaussianBlur(blur.kernel_size, radius, blur.padding_mode), IMAGES[0])
        theirs = to_pil(IMAGES[0]).filter(ImageFilter.GaussianBlur(radius))
        assert np.abs(ours.astype(float) - theirs).mean() < 0.6


def pairs(scales):
    small = [noise(20, 27, seed=seed) for seed in range(len(scales))]
    large = [image.repeat(n, 0).repeat(n, 1) for image, n in zip(small, scales, strict=True)]
    return fl.from_arrays(large, lr=small, kinds={"lr": "image"})


def test_super_resolution_keeps_the_pair_aligned():
    loader = fl.Loader(pairs([3]), fl.recipes.super_resolution(3, 60), batch_size=1, epochs=60)
    kinds = set()
    for batch in loader:
        (large,), (small,) = batch["image"], batch["lr"]
        assert small.shape == (20, 20, 3) and large.max() <= 1
        assert np.array_equal(large, small.repeat(3, 0).repeat(3, 1))
        turns = [np.rot90(small[:, ::way], turn) for way in (1, -1) for turn in range(4)]
        rows = noise(20, 27)[0].tobytes()
        kinds |= {
            n for n, one in enumerate(turns) if np.uint8(one[0] * 255 + 0.5).tobytes() in rows
        }
    assert kinds == set(range(8))


def test_super_resolution_refuses_another_scale():
    recipe = fl.recipes.super_resolution(4, 32)
    with pytest.raises(FeedlineError, match="not exactly 4 times"):
        fl.Loader(pairs([4, 2]), recipe, batch_size=2).peek()
    with pytest.raises(FeedlineError, match="image="):
        recipe(noise(40, 40))
    with pytest.raises(ArgumentError, match="multiple of scale"):
        fl.recipes.super_resolution(3, 32)
