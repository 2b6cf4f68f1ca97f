"""Converted pipelines, beside the transforms that they were made from."""

import pickle
import random

import numpy as np
import pytest
import torch
from pictures import encoded, photo, to_pil
from PIL import ImageOps
from timm.data import create_transform, rand_augment_transform
from torchvision import models, tv_tensors
from torchvision import transforms as v1
from torchvision.transforms import InterpolationMode, v2

import feedline as fl
from feedline.errors import ArgumentError

torch.set_num_threads(1)

MEAN, STD = fl.IMAGENET_MEAN, fl.IMAGENET_STD
IMAGES = [photo(61, 83), photo(90, 47, seed=1)]
FLOATS = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]


def steps_of(transform):
    first, *rest = fl.from_torchvision(transform)
    assert first == fl.Decode()
    return rest


def maps(transform):
    return [step.fn for step in steps_of(transform) if isinstance(step, fl.Map)]


def largest_gap(transform):
    ours, gaps = fl.from_torchvision(transform), []
    for image in IMAGES:
        theirs = transform(to_pil(image))
        theirs = (
            theirs.permute(1, 2, 0).numpy() if torch.is_tensor(theirs) else np.atleast_3d(theirs)
        )
        made = ours(encoded(image, "PNG"))
        assert (made.shape, made.dtype) == (theirs.shape, theirs.dtype)
        gaps.append(np.abs(made - theirs.astype(float)).max())
    return max(gaps)


@pytest.mark.parametrize("library", [v1, v2], ids=["v1", "v2"])
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("AutoAugment", {"policy": v1.AutoAugmentPolicy.SVHN, "fill": [1, 2, 3]}),
        ("CenterCrop", {"size": (8, 9)}),
        ("ColorJitter", {"brightness": 0.5, "saturation": (0.2, 0.4), "hue": 0.125}),
        ("GaussianBlur", {"kernel_size": (3, 5), "sigma": 1.5}),
        ("Grayscale", {"num_output_channels": 3}),
        ("Pad", {"padding": (1, 2, 3, 4), "padding_mode": "edge"}),
        ("RandAugment", {"num_ops": 3, "magnitude": 4, "interpolation": InterpolationMode.NEAREST}),
        ("RandomAffine", {"degrees": 9, "translate": (0.1, 0.2), "shear": 4, "center": (1, 2)}),
        ("RandomCrop", {"size": 8, "padding": (1, 2, 3, 4), "pad_if_needed": True, "fill": 5}),
        ("RandomErasing", {"p": 0.2, "value": "random"}),
        ("RandomGrayscale", {"p": 0.3}),
        ("RandomHorizontalFlip", {"p": 0.3}),
        ("RandomPerspective", {"distortion_scale": 0.2, "p": 0.9, "fill": 3}),
        (
            "RandomResizedCrop",
            {"size": 8, "scale": (0.5, 1), "interpolation": InterpolationMode.BOX},
        ),
        ("RandomRotation", {"degrees": (5, 9), "expand": True}),
        ("RandomSolarize", {"threshold": 99, "p": 0.1}),
        ("RandomVerticalFlip", {}),
        ("Resize", {"size": 8, "max_size": 20, "interpolation": InterpolationMode.LANCZOS}),
        ("TrivialAugmentWide", {"num_magnitude_bins": 7}),
    ],
)
def test_every_argument_arrives(library, name, arguments):
    (step,) = steps_of(getattr(library, name)(**arguments))
    assert step == getattr(fl, name)(**arguments)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("ConvertBoundingBoxFormat", {"format": "XYWH"}),
        ("SanitizeBoundingBoxes", {"min_size": 2, "min_area": 9}),
        ("CutMix", {"alpha": 0.5, "num_classes": 4}),
        ("RandomIoUCrop", {"min_scale": 0.5, "sampler_options": [0.2, 1], "trials": 3}),
        ("RandomPhotometricDistort", {"hue": (0, 0.1), "p": 0.2}),
        ("RandomResize", {"min_size": 8, "max_size": 12}),
        ("RandomShortestSize", {"min_size": [8, 9], "max_size": 12}),
        ("RandomZoomOut", {"fill": {tv_tensors.Mask: 255, "others": 7}, "side_range": (1, 2)}),
        ("ScaleJitter", {"target_size": (8, 9), "scale_range": (1, 2)}),
    ],
)
def test_every_argument_of_v2_arrives(name, arguments):
    assert steps_of(getattr(v2, name)(**arguments)) == [getattr(fl, name)(**arguments)]


def test_the_usual_scripts_become_the_usual_recipe():
    for library, floats in (v1, [v1.ToTensor()]), (v2, FLOATS):
        geometry = [library.RandomResizedCrop(224), library.RandomHorizontalFlip()]
        script = library.Compose([library.Compose(geometry), *floats, library.Normalize(MEAN, STD)])
        assert fl.from_torchvision(script) == fl.recipes.imagenet()
    preset = models.ResNet18_Weights.DEFAULT.transforms()
    assert fl.from_torchvision(preset) == fl.recipes.imagenet(train=False)


def test_choices_keep_their_weights():
    flip, blur = v2.RandomHorizontalFlip(), v2.GaussianBlur(3)
    ours = fl.RandomChoice([fl.RandomHorizontalFlip(), fl.GaussianBlur(3)], [0.25, 0.75])
    nested = v2.RandomApply([v2.RandomChoice([flip, blur], [1, 3])], 0.2)
    assert steps_of(nested) == [fl.RandomApply([ours], 0.2)]


class Inverted(v1.Grayscale):
    def forward(self, image):
        return ImageOps.invert(image)


@pytest.mark.parametrize(
    ("transforms", "in_python", "tolerance"),
    [
        ([v1.Resize(40, antialias=False), v1.CenterCrop(33)], 0, 1),
        ([v1.Resize(40), v1.ToTensor(), v1.Normalize(MEAN, STD)], 0, 0.018),
        ([v1.ToTensor(), v1.Resize(30, antialias=False), v1.ToPILImage()], 0, 1),
        ([v1.Grayscale(), v1.ToTensor(), v1.Normalize([0.5], [0.5])], 0, 1e-5),
        ([v1.PILToTensor(), v1.ConvertImageDtype(torch.float16)], 0, 1e-3),
        ([v2.ToImage(), v2.ToDtype(torch.float32), v2.Normalize([120] * 3, [60] * 3)], 0, 1e-5),
        ([v2.ToImage(), v2.ToDtype(torch.float32), FLOATS[1]], 0, 0),
        (
            [v2.ToImage(), v2.ToDtype({tv_tensors.Image: torch.float32, "others": None}, True)],
            0,
            1e-6,
        ),
        ([v1.Resize(40, InterpolationMode.HAMMING), v1.CenterCrop(33)], 1, 0),
        ([v2.Resize(40, InterpolationMode.HAMMING), v2.CenterCrop(33)], 1, 0),
        ([v2.ToImage(), v2.Resize(40, InterpolationMode.NEAREST)], 1, 0),
        ([v2.ToImage(), v2.Resize((20, 45), InterpolationMode.BICUBIC)], 0, 1),
        ([Inverted(), v1.ToTensor()], 1, 1e-6),
        ([v1.Lambda(lambda image: image.convert("L")), v1.Pad(2), v1.ToTensor()], 1, 1e-6),
        ([v1.ToTensor(), lambda x: x * 2 - 1, v1.CenterCrop(20)], 1, 1e-6),
        ([lambda image: v1.ToTensor()(image), v1.Normalize(MEAN, STD)], 1, 1e-5),
        ([np.array, lambda x: x[::-1].copy(), v1.ToTensor()], 2, 1e-6),
        (
            [*FLOATS, v2.RandomInvert(1), v2.RandomSolarize(0.5, 1), v2.Normalize(MEAN, STD)],
            1,
            1e-5,
        ),
        ([v1.ToTensor(), v1.Normalize(MEAN, STD), v1.Normalize(MEAN, STD)], 1, 1e-5),
        ([v2.RandomApply([v2.RandomPosterize(3, 1), v2.CenterCrop(20)], 1)], 1, 0),
    ],
)
@pytest.mark.filterwarnings("ignore:Anti-alias")
def test_the_same_pixels(transforms, in_python, tolerance):
    compose = v1.Compose(transforms)
    assert len(maps(compose)) == in_python
    assert largest_gap(compose) <= tolerance


def test_explain_names_what_runs_in_python():
    text = fl.from_torchvision([v2.RandomPosterize(3), v2.CenterCrop(8)]).explain()
    assert "Map(RandomPosterize, input='pil') runs in Python" in text


def test_a_geometric_transform_in_python_moves_the_targets():
    pipeline = fl.from_torchvision(v2.RandomOrder([v2.RandomHorizontalFlip(1), v2.Pad(0)]))
    mask = IMAGES[0][..., 0] % 5
    made = pipeline(IMAGES[0], mask=mask, boxes=[[0, 0, 0.5, 0.25]])
    assert np.array_equal(made["image"], IMAGES[0][:, ::-1])
    assert np.array_equal(made["mask"], mask[:, ::-1])
    assert np.allclose(made["boxes"], [[0, 0.75, 0.5, 1]])


def test_converting_draws_no_random_number():
    def state():
        return random.getstate(), np.random.get_state()[2], torch.get_rng_state().tolist()

    before = state()
    fl.from_torchvision([v1.RandomInvert(), lambda x: [x, random.random(), np.random.rand()][0]])
    assert state() == before


@pytest.mark.parametrize(
    ("transform", "message"),
    [(v1.FiveCrop(8), "Views"), (v1.ToTensor, "takes a Compose"), (None, "takes a Compose")],
)
def test_what_cannot_be_a_step_is_refused(transform, message):
    with pytest.raises(ArgumentError, match=message):
        fl.from_torchvision(transform)


@pytest.mark.parametrize(
    "options",
    [
        {"interpolation": "bicubic", "crop_pct": 0.9},
        {"crop_mode": "squash"},
        {"crop_mode": "border", "crop_border_pixels": 3},
        {"input_size": (3, 24, 40)},
    ],
    ids=str,
)
def test_timms_evaluation(options):
    transform = create_transform(**{"input_size": 32, **options})
    assert not maps(transform)
    assert largest_gap(transform) <= 2 / 255 / min(STD)


def test_timms_training_is_deits_recipe():
    options = {"auto_augment": "rand-m9-mstd0.5-inc1", "re_prob": 0.25, "re_mode": "pixel"}
    transform = create_transform(32, True, interpolation="bicubic", **options)
    theirs = fl.recipes.deit(size=32, mixup=0, cutmix=0, label_smoothing=0)
    for seed in range(12):
        ours = fl.from_torchvision(transform)(IMAGES[0], seed)
        assert np.allclose(ours, theirs(IMAGES[0], seed), atol=1e-5)


@pytest.mark.parametrize(
    "text", ["rand-m7-n3-mstd101-p0.7", "rand-m12-mmax15-t3aw", "rand-tweights"]
)
def test_timms_strings_are_recovered(text):
    ours, theirs = (
        fl.from_torchvision(rand_augment_transform(text)),
        fl.Pipeline(fl.RandAugment(text)),
    )
    assert all(np.array_equal(ours(IMAGES[0], n), theirs(IMAGES[0], n)) for n in range(12))


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"interpolation": "random", "grayscale_prob": 0.1, "gaussian_blur_prob": 0.1}, []),
        ({"use_prefetcher": True, "color_jitter_prob": 0.5, "auto_augment": "rand"}, []),
        (
            {"auto_augment": "v0", "re_prob": 0.5, "re_mode": "rand"},
            ["AutoAugment", "RandomErasing"],
        ),
    ],
    ids=str,
)
def test_what_timm_has_alone_runs_in_python(options, names):
    transform = create_transform(32, True, **options)
    assert [type(fn).__name__ for fn in maps(transform)] == names
    assert fl.from_torchvision(transform)(IMAGES[0]).shape == (32, 32, 3)


def test_as_transform_gives_what_a_dataset_needs():
    pipeline = fl.recipes.imagenet(False, 32)
    transform = pickle.loads(pickle.dumps(pipeline.as_transform()))
    expected = torch.from_numpy(pipeline(IMAGES[0])).permute(2, 0, 1)
    for image in to_pil(IMAGES[0]), encoded(IMAGES[0], "PNG"), v1.PILToTensor()(to_pil(IMAGES[0])):
        made = transform(image)
        assert torch.equal(made, expected) and made.is_contiguous()
    views = fl.recipes.simclr(size=16).as_transform()(IMAGES[0])
    assert [view.shape for view in views] == [(3, 16, 16)] * 2
    sample = transform(IMAGES[0], mask=IMAGES[0][..., 0])
    assert (sample["image"].shape, sample["mask"].shape) == ((3, 32, 32), (32, 32))


def test_as_transform_draws_from_torchs_generator():
    transform = fl.recipes.imagenet(True, 8).as_transform()
    torch.manual_seed(0)
    first, second = transform(IMAGES[0]), transform(IMAGES[0])
    torch.manual_seed(0)
    assert torch.equal(transform(IMAGES[0]), first) and not torch.equal(first, second)


def test_grey_images_keep_their_one_channel_after_grayscale():
    pixels = np.arange(256, dtype=np.uint8).reshape(1, 16, 16)
    compose = v1.Compose([v1.Grayscale(), v1.ToTensor(), v1.Normalize((0.1307,), (0.3081,))])
    batch = fl.Loader(fl.from_arrays(pixels), fl.from_torchvision(compose), batch_size=1).peek()
    assert batch["image"].shape == (1, 16, 16, 1)
    assert np.allclose(batch["image"][..., 0], (pixels / 255 - 0.1307) / 0.3081, atol=1e-5)
