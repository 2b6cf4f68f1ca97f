"""Unequal sizes, tokens and patches, held to the models and processors that take them."""

import jax
import numpy as np
import pytest
import tokenizers
import torch
import transformers
from detections import COUNT, PIXELS, detections
from pictures import noise, photo
from PIL import Image

import feedline as fl
from feedline.adapters.tensorflow import as_dataset
from feedline.adapters.transformers import Trainer

FLOATS = [fl.Decode(), fl.ToDtype("float32", scale=True)]
TINY = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
WORDS = ["[PAD]", "a", "cat", "dog", "on", "grass"]
CAPTIONS = ["a cat", "a dog on grass", "dog", "a cat on a dog on grass"]


def word_tokenizer(**options):
    model = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({w: n for n, w in enumerate(WORDS)}, "a")
    )
    model.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=model, pad_token="[PAD]", **options
    )


def trainer_of(model, loader, folder, **options):
    arguments = transformers.TrainingArguments(
        folder, max_steps=2, save_strategy="no", use_cpu=True
    )
    return Trainer(model, arguments, train_dataset=loader, eval_dataset=loader, **options)


def inputs_of(model):
    seen = []
    model.register_forward_pre_hook(lambda _, __, named: seen.append(named), with_kwargs=True)
    return seen


@pytest.mark.parametrize(
    "steps", [[], [fl.ConvertBoundingBoxFormat("xywh")]], ids=["plain", "xywh"]
)
def test_the_trainer_feeds_detr_what_its_processor_would(tmp_path, steps):
    backbone = transformers.ResNetConfig(
        embedding_size=4, hidden_sizes=[4], depths=[1], out_features=["stage1"]
    )
    sizes = {"encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
    config = transformers.DetrConfig(
        backbone_config=backbone, d_model=16, num_labels=60, num_queries=4, **sizes
    )
    model, data = transformers.DetrForObjectDetection(config), detections()[:5]
    normalize = fl.Normalize(fl.IMAGENET_MEAN, fl.IMAGENET_STD)
    pipeline = [fl.Decode(), normalize, steps, fl.PadToLargest()]
    loader = fl.Loader(data, pipeline, batch_size=3, framework="torch", last="pad")
    seen, judged = inputs_of(model), []
    trainer = trainer_of(
        model, loader, tmp_path, compute_metrics=lambda own: judged.append(own) or {}
    )
    trainer.args.remove_unused_columns = not steps  # Scripts for detection turn it off.
    assert np.isfinite(trainer.train().training_loss)

    coco = fl.Loader(
        data, [fl.Decode(), fl.ConvertBoundingBoxFormat("xywh"), fl.AsLists()], batch_size=3
    )
    annotations = [
        {
            "image_id": own["image_id"],
            "annotations": [
                {"bbox": box.tolist(), "category_id": int(label), "area": 1}
                for box, label in zip(own["boxes"], own["labels"], strict=True)
            ],
        }
        for own in coco.peek()["targets"]
    ]
    processor = transformers.DetrImageProcessor(do_resize=False)
    expected = processor(PIXELS[:3], annotations=annotations, return_tensors="pt")
    assert torch.allclose(seen[0]["pixel_values"], expected["pixel_values"], atol=1e-5)
    assert torch.equal(seen[0]["pixel_mask"].long(), expected["pixel_mask"])
    for ours, theirs, size in zip(
        seen[0]["labels"], expected["labels"], seen[0]["pixel_mask"], strict=True
    ):
        assert ours["class_labels"].tolist() == theirs["class_labels"].tolist()
        # The processor rescales boxes to the padded size. The original DETR does not.
        shares = torch.stack([size[0].float().mean(), size[:, 0].float().mean()]).repeat(2)
        assert torch.allclose(ours["boxes"] * shares, theirs["boxes"], atol=1e-5)

    assert np.isfinite(trainer.evaluate()["eval_loss"])
    assert judged[0].predictions[1].shape == (5, 4, 4)
    assert judged[0].label_ids["class_labels"].tolist() == [
        [10 * n + k if k < n % 3 else -100 for k in range(2)] for n in range(5)
    ]


def test_tokens_reach_clip(tmp_path):
    text, vision = TINY | {"vocab_size": 8}, TINY | {"image_size": 8, "patch_size": 4}
    model = transformers.CLIPModel(transformers.CLIPConfig(text_config=text, vision_config=vision))
    tokenizer = word_tokenizer(model_max_length=5)
    data = fl.from_arrays([noise(8, 8, seed=n) for n in range(4)], text=CAPTIONS)
    loader = fl.Loader(data, [FLOATS, fl.Tokenize(tokenizer)], batch_size=4, framework="torch")
    seen = inputs_of(model)
    assert trainer_of(model, loader, tmp_path, processing_class=tokenizer).train().training_loss > 0
    expected = tokenizer(CAPTIONS, padding="max_length", truncation=True, return_tensors="pt")
    assert all(
        torch.equal(seen[0][name], expected[name]) for name in ("input_ids", "attention_mask")
    )


def test_the_padding_of_tokens():
    data = fl.from_arrays(np.zeros((4, 1, 1, 3), np.uint8), text=CAPTIONS)
    for step, widths in [
        (fl.Tokenize(word_tokenizer()), [4, 7]),
        (fl.Tokenize(word_tokenizer(), 6), [6, 6]),
        (fl.Tokenize(word_tokenizer(), 6, padding="longest"), [4, 6]),
    ]:
        loader = fl.Loader(data, [step], batch_size=2, threads=2)
        assert [batch["input_ids"].shape[1] for batch in loader] == widths
        assert [batch["input_ids"].shape[1] for batch in as_dataset(loader)] == widths


PHOTOS = [photo(*size) for size in [(120, 160), (42, 70), (20, 33), (300, 90), (14, 400)]]


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize(
    ("recipe", "processor", "options", "level"),
    [
        (fl.recipes.qwen2_vl, "Qwen2VL", {"min_pixels": 3136, "max_pixels": 15000}, 1 / 255 / 0.26),
        (fl.recipes.siglip2_naflex, "Siglip2", {"max_num_patches": 40}, 2 / 255),
    ],
    ids=["qwen", "siglip"],
)
def test_patches_equal_the_processors(layout, recipe, processor, options, level):
    reference = getattr(transformers, f"{processor}ImageProcessorPil")(**options)
    expected = reference([Image.fromarray(own) for own in PHOTOS], return_tensors="np")
    data = fl.from_arrays(PHOTOS)
    batch = fl.Loader(data, recipe(**options), batch_size=5, layout=layout).peek()
    assert batch.keys() == {*expected, "index"}
    for name, value in expected.items():
        assert (batch[name].shape, batch[name].dtype) == (value.shape, value.dtype)
        assert np.abs(batch[name] - value).max() <= 1.01 * level * (name == "pixel_values")
    assert np.abs(batch["pixel_values"][..., ::-1] - expected["pixel_values"]).max() > 20 * level
    padded = fl.Loader(data, recipe(**options), batch_size=7, layout=layout, last="pad").peek()
    assert np.array_equal(
        padded["pixel_values"][: len(batch["pixel_values"])], batch["pixel_values"]
    )


class OnPatches(torch.nn.Linear):
    def forward(self, pixel_values, image_grid_thw):
        assert len(pixel_values) == image_grid_thw.prod(1).sum() and len(image_grid_thw) == 5
        return {"loss": super().forward(pixel_values).mean()}


def packed_again(examples):
    return {
        "pixel_values": torch.cat([own["pixel_values"] for own in examples]),
        "image_grid_thw": torch.stack([own["image_grid_thw"] for own in examples]),
    }


@pytest.mark.parametrize("collator", [None, packed_again])
def test_packed_patches_reach_the_model(tmp_path, collator):
    options = {"batch_size": 6, "last": "pad", "framework": "torch"}
    loader = fl.Loader(fl.from_arrays(PHOTOS), fl.recipes.qwen2_vl(), **options)
    seen = inputs_of(model := OnPatches(1176, 1))
    trainer_of(model, loader, tmp_path, data_collator=collator).train()
    assert torch.equal(seen[0]["pixel_values"], loader.peek()["pixel_values"])


def test_the_resize_rules_equal_the_processors():
    from transformers.models.qwen2_vl.image_processing_qwen2_vl import smart_resize
    from transformers.models.siglip2 import image_processing_siglip2 as siglip2

    from feedline.ops.op import Sizes

    sides = np.random.default_rng(0).integers(10, [[200] * 500 + [2000] * 1500] * 2)
    for step, rule in [
        (fl.ResizeToMultiple(), smart_resize),
        (
            fl.ResizeToPatches(),
            lambda *own: siglip2.get_image_size_for_max_num_patches(*own, 16, 256),
        ),
    ]:
        op = step.lower({}, Sizes.of(*sides), None)[-1]
        assert list(zip(op.height, op.width, strict=True)) == [
            rule(*own) for own in sides.T.tolist()
        ]


def test_jax_and_tensorflow():
    padded, listed = ([FLOATS, end] for end in (fl.PadToLargest(), fl.AsLists()))
    expected = list(fl.Loader(detections(), padded, batch_size=8))
    for ours, own in zip(
        as_dataset(fl.Loader(detections(), padded, batch_size=8)), expected, strict=True
    ):
        assert all(np.array_equal(ours[name], value) for name, value in own.items())
    with pytest.raises(ValueError, match="PadToLargest"):
        as_dataset(fl.Loader(detections(), listed, batch_size=8))
    for framework in "jax", "tensorflow":
        batch = fl.Loader(detections(), padded, batch_size=8, framework=framework).peek()
        assert np.array_equal(batch["pixel_mask"], expected[0]["pixel_mask"])
        batch = fl.Loader(detections(), listed, batch_size=COUNT, framework=framework).peek()
        assert np.allclose(batch["image"][2], PIXELS[2] / 255)
        assert all(
            not isinstance(own, list | np.ndarray) for own in jax.tree.leaves(batch["targets"])
        )
