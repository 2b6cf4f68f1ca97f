"""Pipelines from transformers' image processors, on real photos."""

import numpy as np
import pytest
import transformers as hf
from pictures import noise, photo, to_pil
from PIL import Image
from transformers.image_transforms import get_size_with_aspect_ratio

import feedline as fl
from feedline.errors import ArgumentError
from feedline.ops.op import Sizes
from feedline.steps.geometry.resize import keeping_aspect

pytestmark = pytest.mark.frameworks

IMAGENET = {"image_mean": fl.IMAGENET_MEAN, "image_std": fl.IMAGENET_STD}
DINOV2 = {"size": {"shortest_edge": 256}, "crop_size": {"height": 224, "width": 224}, **IMAGENET}
SQUARE = {"size": {"max_height": 96, "max_width": 96}, "pad_size": {"height": 96, "width": 96}}
NATIVE = {
    "vit": lambda: hf.ViTImageProcessor(),
    "dinov2": lambda: hf.BitImageProcessor(**DINOV2),
    "dinov2 on Pillow": lambda: hf.BitImageProcessorPil(**DINOV2),
    "clip": lambda: hf.CLIPImageProcessor(),
    "siglip": lambda: hf.SiglipImageProcessor(),
    "siglip on Pillow": lambda: hf.SiglipImageProcessorPil(),
    "resnet": lambda: hf.ConvNextImageProcessor(size=224, crop_pct=0.875, **IMAGENET),
    "detr": lambda: hf.DetrImageProcessor(),
    "detr in squares": lambda: hf.DetrImageProcessor(**SQUARE),
    "rt-detr": lambda: hf.RTDetrImageProcessor(size={"height": 64, "width": 96}),
    "unscaled": lambda: hf.ViTImageProcessor(do_rescale=False, image_mean=120, image_std=60),
}


@pytest.fixture(scope="module")
def photos(shared):
    return sorted((shared / "coco" / "train2017").glob("*.jpg"))[:8]


def by_processor(processor, paths):
    return processor([Image.open(path).convert("RGB") for path in paths], return_tensors="pt")


def levels_apart(processor, ours, theirs):
    std = np.reshape(processor.image_std if processor.do_normalize else 1, (-1, 1, 1))
    return (np.abs(ours - theirs.numpy()) * std * (255 if processor.do_rescale else 1)).max()


def loaded(paths, pipeline):
    return fl.Loader(fl.open(paths), pipeline, batch_size=len(paths), layout="NCHW").peek()


@pytest.mark.parametrize("name", NATIVE)
def test_within_two_levels_on_photos(name, photos):
    processor = NATIVE[name]()
    pipeline, theirs = fl.from_transformers(processor), by_processor(processor, photos)
    assert not any(isinstance(step, fl.Map) for step in pipeline)
    ours = loaded(photos, pipeline)
    assert levels_apart(processor, ours["image"], theirs["pixel_values"]) <= 2.01
    if "pixel_mask" in theirs:
        assert np.array_equal(ours["pixel_mask"], theirs["pixel_mask"])


def test_a_crop_that_rounds_as_torchvisions_fails():
    processor, image = NATIVE["dinov2"](), to_pil(photo(256, 343))
    theirs = processor(image, return_tensors="pt")["pixel_values"][0]
    by_hand = fl.recipes.imagenet(False, interpolation="bicubic")
    assert levels_apart(processor, by_hand(image).transpose(2, 0, 1), theirs) > 2
    assert (
        levels_apart(processor, fl.from_transformers(processor)(image).transpose(2, 0, 1), theirs)
        <= 2
    )


@pytest.mark.parametrize(
    ("name", "recipe"),
    [("detr", fl.recipes.detr(False)), ("siglip on Pillow", fl.recipes.siglip())],
    ids=["detr", "siglip"],
)
def test_recipes_equal_their_processors(name, recipe, photos):
    processor = NATIVE[name]()
    theirs = by_processor(processor, photos[:3])["pixel_values"]
    assert levels_apart(processor, loaded(photos[:3], recipe)["image"], theirs) <= 2.01


def test_detrs_sizes_are_those_of_its_processor():
    sides = np.random.default_rng(0).integers(30, 1500, (20_000, 2))
    for size, longest in (800, 1333), (480, 1333), (640, 640):
        theirs = [get_size_with_aspect_ratio(pair, size, longest) for pair in sides.tolist()]
        ours = keeping_aspect(Sizes.of(*sides.T), size, longest, "transformers")
        assert np.array_equal(np.transpose(ours), theirs)


def test_boxes_take_the_processors_form():
    processor, image = (
        hf.DetrImageProcessor(size={"shortest_edge": 60, "longest_edge": 90}),
        photo(40, 80),
    )
    things = [{"bbox": [8, 4, 40, 20], "category_id": 3, "area": 800}]
    theirs = processor(to_pil(image), {"image_id": 0, "annotations": things}, return_tensors="pt")
    ours = fl.from_transformers(processor)(image, boxes=[[0.1, 0.1, 0.6, 0.6]])
    assert np.allclose(ours["boxes"], theirs["labels"][0]["boxes"], atol=1e-6)


def test_reduced_labels_are_not_dropped():
    processor = hf.SegformerImageProcessor(size={"height": 30, "width": 40}, do_reduce_labels=True)
    image, mask = photo(30, 40), noise(30, 40, 1)[..., 0]
    theirs = processor(to_pil(image), segmentation_maps=Image.fromarray(mask), return_tensors="pt")
    assert np.array_equal(
        fl.from_transformers(processor)(image, mask=mask)["mask"], theirs["labels"][0]
    )


@pytest.mark.parametrize(
    "processor",
    [
        hf.MobileViTImageProcessor(),  # It swaps red and blue.
        hf.DPTImageProcessor(
            size={"height": 64, "width": 64}, keep_aspect_ratio=True, ensure_multiple_of=14
        ),
        hf.ViTImageProcessorPil(resample=Image.HAMMING),
    ],
    ids=lambda processor: type(processor).__name__,
)
def test_a_processor_with_rules_of_its_own_runs_in_python(processor):
    pipeline, image = fl.from_transformers(processor), photo(70, 95)
    assert "runs in Python" in pipeline.explain()
    theirs = processor(to_pil(image), return_tensors="pt")["pixel_values"][0]
    assert np.array_equal(pipeline(image).transpose(2, 0, 1), theirs)
    with pytest.raises(fl.SampleError, match="would not follow"):
        pipeline(image, boxes=[[0, 0, 1, 1]])


@pytest.mark.parametrize(
    "processor",
    [
        hf.Qwen2VLImageProcessor(max_pixels=40_000, merge_size=3),
        hf.Siglip2ImageProcessor(max_num_patches=99),
    ],
    ids=["qwen2-vl", "siglip 2"],
)
def test_patches(processor, photos):
    ours, theirs = loaded(photos, fl.from_transformers(processor)), by_processor(processor, photos)
    for name, value in theirs.items():
        assert np.allclose(ours[name], value, rtol=0, atol=2.01 / 255 / min(processor.image_std))


def test_what_gives_no_picture_is_refused():
    with pytest.raises(ArgumentError, match="patches"):
        fl.from_transformers(hf.LlavaNextImageProcessor())
    with pytest.raises(ArgumentError, match="from_pretrained"):
        fl.from_transformers("google/vit-base-patch16-224")
