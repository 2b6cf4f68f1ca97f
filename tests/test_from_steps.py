import pickle
from pathlib import Path

import numpy as np
import pytest
from pictures import jpegs

import feedline as fl
from feedline.errors import ArgumentError, StepError

BYTES = fl.Spec([], "bytes")
RGB, GREY = (fl.Spec([None, None, depth], "uint8") for depth in (3, 1))
FLOATS, CROPPED = fl.Spec([None, None, 3], "float32"), fl.Spec([24, 24, 3], "float32")
FILES = jpegs(5)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    (root / "cat").mkdir()
    for number, file in enumerate(FILES):
        (root / "cat" / f"{number}.jpg").write_bytes(file)
    return root


def entry(name, op, takes, gives):
    return {"name": name, "type": "op", "op": op, "input_schema": takes, "output_schema": gives}


def published(source, **changes):
    """PRESTO's ImageNet list. `changes` replace entries, by the first word of their name."""
    steps = [
        {"name": "list files", "type": "source", "op": source, "output_schema": BYTES},
        entry("read image", None, BYTES, BYTES),
        entry("decode image", fl.Decode(), BYTES, RGB),
        entry("resize image", fl.Resize(30), RGB, RGB),
        entry("center pixel values", lambda image: image / 127.5 - 1, RGB, FLOATS),
        entry("random crop", fl.RandomCrop(24), FLOATS, CROPPED),
    ]
    return [step | changes.get(step["name"].split()[0], {}) for step in steps]


def images(pipeline):
    return fl.Loader(pipeline.source, pipeline, batch_size=5).peek()["image"]


def test_the_list_gives_what_the_plain_pipeline_does(root):
    plain = fl.Pipeline(fl.Decode(), fl.Resize(30), fl.Rescale(-1, 1), fl.RandomCrop(24))
    expected = fl.Loader(fl.open(root), plain, batch_size=5).peek()["image"]
    paths = sorted(root.glob("*/*"))
    for source in fl.open(root), root, f"{root}/*/*.jpg", paths, lambda: fl.from_arrays(FILES):
        np.testing.assert_allclose(
            images(fl.Pipeline.from_steps(published(source))), expected, atol=1e-6
        )
    for start in 1, 2:
        pipeline = fl.Pipeline.from_steps(published(root)[start:])
        assert pipeline.source is plain.source is None
        np.testing.assert_allclose(pipeline(FILES[0], seed=0), expected[0], atol=1e-6)


@pytest.mark.parametrize(
    "read", ["read", Path.read_bytes, lambda p: Path(p).read_bytes(), lambda b: b]
)
def test_the_dataset_reads_in_the_read_steps_place(root, read):
    assert len(fl.Pipeline.from_steps(published(root, read={"op": read}))) == 4


def test_a_read_step_that_does_more_is_not_dropped_silently(root):
    with pytest.raises(fl.SpecError, match='step 2 "read image" does not give the bytes'):
        fl.Pipeline.from_steps(published(root, read={"op": lambda p: Path(p).read_bytes()[::-1]}))
    source = fl.from_arrays([file[::-1] for file in FILES])
    steps = published(source, read={"name": "unscramble", "op": lambda file: file[::-1]})
    assert images(fl.Pipeline.from_steps(steps)).shape == (5, 24, 24, 3)


def test_the_published_channel_slip_is_caught_with_both_steps_named(root):
    with pytest.raises(fl.SpecError) as caught:
        fl.Pipeline.from_steps(
            published(root, resize={"input_schema": GREY, "output_schema": GREY})
        )
    assert str(caught.value) == (
        'step 4 "resize image" takes uint8[?, ?, 1], but step 3 "decode image" gives '
        "uint8[?, ?, 3]. Put a Grayscale step between them, or declare 3 channels."
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"random": {"input_schema": RGB}}, '"random crop" takes uint8.*"center pixel values"'),
        ({"decode": {"op": fl.Decode(1)}}, r'"decode image" declares .*gives uint8\[\?, \?, 1\]'),
        ({"random": {"op": fl.RandomCrop(20)}}, r'"random crop" declares float32\[24, 24, 3\]'),
        ({"resize": {"op": [fl.Resize(30), fl.Rescale()]}}, '"resize image" declares uint8'),
        (
            {"list": {"op": fl.from_arrays(np.zeros((1, 2, 2), "u1"))}},
            '"list files" declares bytes',
        ),
    ],
)
def test_what_can_be_known_is_checked_at_once(root, changes, message):
    with pytest.raises(fl.SpecError, match=message):
        fl.Pipeline.from_steps(published(root, **changes))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"center": {"op": lambda image: image}}, r'"center pixel values" declares .* is uint8\['),
        ({"center": {"op": lambda image: image[..., :1] / 2}}, r"is float32\[\d+, \d+, 1\]"),
        ({"resize": {"output_schema": fl.Spec([30, 30, 3], "uint8")}}, '"resize image" .* output'),
        ({"resize": {"input_schema": fl.Spec([30, None, 3], "uint8")}}, '"resize image" .* input'),
        ({"center": {"input_schema": fl.Spec([7, None, 3], "uint8")}}, '"center pixel .* input'),
    ],
)
def test_the_rest_is_checked_as_samples_flow(root, changes, message):
    pipeline = fl.Pipeline.from_steps(published(root, **changes))
    with pytest.raises(fl.SpecError, match=rf"{message}.* for sample 0 \(.*0\.jpg\)"):
        images(pipeline)


def test_names_stay_with_the_steps(root):
    pipeline = fl.Pipeline.from_steps(published(root, center={"op": lambda image: 1 / 0}))
    with pytest.raises(StepError, match='step 5 "center pixel values" failed on sample 0'):
        images(pipeline)
    assert 'step 6 "random crop" -> float32[24, 24, 3]' in pipeline.explain()
    longer = fl.Pipeline(fl.Pipeline.from_steps(published(root)[:4]), fl.Rescale())
    with pytest.raises(fl.SpecError, match='step 3 "decode image" takes bytes, but the data'):
        pickle.loads(pickle.dumps(longer))(np.zeros((2, 2), np.uint8))


def test_dict_schemas_and_dataset_transforms():
    schema = {"image": BYTES, "label": fl.Spec([], "int64")}

    def steps(relabel):
        data = fl.from_arrays(FILES, np.arange(5))
        return [
            {"name": "files", "type": "source", "op": data, "output_schema": schema},
            entry("tail", lambda data: data[3:], schema, schema) | {"type": "ds_transform"},
            entry("relabel", lambda sample: {"label": relabel(sample["label"])}, schema, schema),
            entry("decode", [fl.Decode(), fl.CenterCrop(4)], BYTES, RGB),
        ]

    pipeline = fl.Pipeline.from_steps(steps(lambda label: label * 2))
    assert fl.Loader(pipeline.source, pipeline, batch_size=5).peek()["label"].tolist() == [6, 8]
    with pytest.raises(fl.SpecError, match="int64 as its output 'label', but that is float32"):
        images(fl.Pipeline.from_steps(steps(lambda label: label / 2)))


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([fl.Decode()], "step 1 must be a dict"),
        ([{"name": "x", "op": fl.Decode()}], 'step 1 "x" needs output_schema and input_schema'),
        ([entry("x", fl.Decode(), BYTES, RGB) | {"schema": 1}], "each key of step 1"),
        ([entry("x", fl.Decode(), BYTES, "uint8")], "must be a Spec"),
        ([entry("x", list, RGB, RGB) | {"type": "unbatch"}], "has type 'unbatch'.*Views"),
        ([entry("x", 5, RGB, RGB)], "5 is not a step"),
    ],
)
def test_a_malformed_list_is_refused(steps, message):
    with pytest.raises(ArgumentError, match=message):
        fl.Pipeline.from_steps(steps)
