"""The guides' Python runs as it is printed, and TensorFlow's own objects work where they say so."""

import re
from pathlib import Path

import numpy as np
import pytest
from pictures import encoded, jpegs, photo

import feedline as fl

tf = pytest.importorskip("tensorflow")
pytestmark = pytest.mark.frameworks

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture(autouse=True)
def example_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("records").mkdir()
    with tf.io.TFRecordWriter("records/train-00000-of-00001") as records:
        for number, file in enumerate(jpegs(8)):
            image = photo(40, 50, seed=number)
            for name, content in {
                f"photos/train/class{number % 2}/{number}.jpg": file,
                f"photos/val/class{number % 2}/{number}.jpg": file,
                f"scenes/images/{number}.jpg": encoded(image),
                f"scenes/masks/{number}.png": encoded(image[..., :1] // 64, "PNG"),
            }.items():
                Path(name).parent.mkdir(parents=True, exist_ok=True)
                Path(name).write_bytes(content)
            example = tf.train.Example()
            example.features.feature["image/encoded"].bytes_list.value.append(file)
            example.features.feature["image/class/label"].int64_list.value.append(number + 1)
            records.write(example.SerializeToString())


@pytest.mark.parametrize("page", ["views-and-targets", "from-tf-data", "from-torchvision"])
def test_the_examples_run(page):
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / f"{page}.md").read_text("utf-8"), re.S)
    assert len(blocks) >= 3
    exec("\n".join(blocks), {"__name__": page})


def test_a_step_list_written_for_tensorflow():
    text, rgb = tf.TensorSpec([], tf.string), tf.TensorSpec([None, None, 3], tf.uint8)
    files = tf.data.Dataset.list_files("scenes/images/*.jpg")
    steps = [
        {"name": "list files", "type": "source", "op": files, "output_schema": text},
        {"name": "read image", "op": tf.io.read_file, "output_schema": text},
        {"name": "decode image", "op": tf.io.decode_jpeg, "output_schema": rgb},
        {"name": "flip", "op": fl.RandomVerticalFlip(1), "output_schema": rgb},
    ]
    pipeline = fl.Pipeline.from_steps(steps)
    expected = tf.io.decode_jpeg(tf.io.read_file("scenes/images/1.jpg"))[::-1]
    assert np.array_equal(
        fl.Loader(pipeline.source, pipeline, batch_size=2).peek()["image"][1], expected
    )


def test_pad_to_batch_keeps_tensors_of_tensorflow_and_jax():
    jnp = pytest.importorskip("jax.numpy")
    batch = (tf.constant(["a"]), jnp.ones((1, 2), "bfloat16"))
    text, array = fl.pad_to_batch(batch, 2)
    assert text.numpy().tolist() == [b"a", b""]
    assert type(array) is type(batch[1]) and array.tolist() == [[1, 1], [0, 0]]
