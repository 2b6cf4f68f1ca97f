"""What TensorFlow, TFDS and webdataset write is read as they read it."""

import json

import numpy as np
import pytest
from record_files import example, framed, labelled, outcomes, picture, write

import feedline as fl
from feedline.formats.tfds.splits import resolve

pytestmark = pytest.mark.frameworks


@pytest.fixture(scope="module")
def tf():
    import tensorflow

    return tensorflow


@pytest.fixture(scope="module")
def tfds(tf):
    import tensorflow_datasets
    from tensorflow_datasets.core.utils import gcs_utils

    gcs_utils._is_gcs_disabled = True
    return tensorflow_datasets


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_what_tensorflow_writes(tf, tmp_path, compression, simd_level):
    generator = np.random.default_rng(0)
    path, written = str(tmp_path / "data.tfrecord"), []
    with tf.io.TFRecordWriter(path, compression) as writer:
        for i in range(40):
            sample = {
                "image": picture(i) + generator.bytes(int(generator.integers(20_000))),
                "label": int(generator.integers(-(2**63), 2**63)),
                "scores": generator.random(i % 4, np.float32).tolist(),
                "words": ["é", "b"][: i % 3],
            }
            message = tf.train.Example()
            features = message.features.feature
            features["image"].bytes_list.value.append(sample["image"])
            features["label"].int64_list.value.append(sample["label"])
            features["scores"].float_list.value.extend(sample["scores"])
            features["words"].bytes_list.value.extend(word.encode() for word in sample["words"])
            writer.write(message.SerializeToString())
            written.append(sample)
    data = fl.open(path, extra=["scores", "words"])
    assert [sample | {"scores": sample["scores"].tolist()} for sample in data] == written


def test_damage_is_found_where_tensorflow_finds_it(tf, tmp_path):
    sound = b"".join(framed(example(sample)) for sample in labelled(4))
    for at in np.random.default_rng(0).integers(len(sound), size=20).tolist():
        content = bytearray(sound)
        content[at] ^= 1
        path, read = write(tmp_path / "data.tfrecord", content), []
        with pytest.raises(tf.errors.DataLossError) as raised:
            read.extend(tf.data.TFRecordDataset(str(path)).as_numpy_iterator())
        offset = sum(len(record) + 16 for record in read)
        # TensorFlow gives the offset of the header or of the data, whichever is damaged.
        assert f"corrupted record at {offset + 12 * (at >= offset + 12)} " in raised.value.message
        assert f"record {len(read)}, offset {offset})" in outcomes(fl.open(path))[len(read)]


def test_split_syntax_equals_tfdss(tfds):
    from tensorflow_datasets.core import splits

    generator = np.random.default_rng(0)
    for _ in range(500):
        lengths = generator.integers(1, 60, 4).tolist()
        unit = generator.choice(["", "%", "shard"])
        numbers = {
            "": generator.integers(-150, 150, 2),
            "%": generator.integers(-210, 210, 2) / 2,
            "shard": generator.choice([-3, -2, -1, 1, 2, 3, 4, 5], 2),
        }[unit]
        bounds = [f"{number:g}{unit}" if generator.random() < 0.8 else "" for number in numbers]
        split = f"train[{':'.join(bounds) if any(bounds) else '1shard'}]"
        info = splits.SplitInfo(name="train", shard_lengths=lengths, num_bytes=0)
        try:
            (term,) = splits.AbstractSplit.from_spec(split).to_absolute({"train": info})
            theirs = range(sum(lengths))[term.from_ : term.to]
        except ValueError:
            theirs = None
        if theirs:
            assert resolve("toy", split, {"train": lengths}) == [("train", theirs)], split
        else:
            with pytest.raises(fl.FeedlineError):
                resolve("toy", split, {"train": lengths})


@pytest.mark.parametrize("format", ["tfrecord", "array_record", "parquet"])
def test_a_detection_dataset_that_tfds_prepares(tfds, tmp_path, format):
    kinds, generator = tfds.features, np.random.default_rng(0)

    class Toy(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        VERSION = tfds.core.Version("1.2.0")
        BUILDER_CONFIGS = (tfds.core.BuilderConfig(name="small"),)

        def _info(self):
            objects = {"bbox": kinds.BBoxFeature(), "label": kinds.ClassLabel(num_classes=5)}
            features = {
                "photo": kinds.Image(),
                "segmentation_mask": kinds.Image(shape=(None, None, 1)),
                "kind": kinds.ClassLabel(names=["dog", "cat"]),
                "objects": kinds.Sequence(objects),
            }
            return tfds.core.DatasetInfo(
                builder=self,
                features=kinds.FeaturesDict(features),
                supervised_keys=("photo", "kind"),
            )

        def _split_generators(self, manager):
            return {"train": self._generate_examples()}

        def _generate_examples(self):
            for i in range(9):
                pixels = generator.integers(0, 256, (6, 7, 3), np.uint8)
                objects = [
                    {"bbox": kinds.BBox(0.1 * k, 0.2, 0.7, 0.9), "label": k} for k in range(i % 3)
                ]
                yield (
                    i,
                    {
                        "photo": pixels,
                        "segmentation_mask": pixels[..., :1],
                        "kind": i % 2,
                        "objects": objects,
                    },
                )

    builder = Toy(data_dir=tmp_path, file_format=format)
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False, num_shards=2)
    )
    undecoded = dict.fromkeys(["photo", "segmentation_mask"], tfds.decode.SkipDecoding())
    if format == "array_record":
        theirs = list(builder.as_data_source("train[20%:]", decoders=undecoded))
    else:
        in_order = tfds.ReadConfig(interleave_cycle_length=1)
        theirs = list(
            tfds.as_numpy(
                builder.as_dataset("train[20%:]", decoders=undecoded, read_config=in_order)
            )
        )
    data = fl.open(tmp_path, "train[20%:]", name="toy:1.*.*")
    assert (len(data), data.classes) == (7, ["dog", "cat"])
    for ours, their in zip(data, theirs, strict=True):
        assert (ours["image"], ours["mask"]) == (their["photo"], their["segmentation_mask"])
        assert ours["label"] == their["kind"]
        assert ours["boxes"].tolist() == np.reshape(their["objects"]["bbox"], (-1, 4)).tolist()
        assert ours["box_labels"].tolist() == list(their["objects"]["label"])


def test_what_webdataset_writes_and_reads(tmp_path):
    import webdataset

    generator = np.random.default_rng(0)
    with webdataset.ShardWriter(str(tmp_path / "s-%02d.tar.gz"), maxcount=4, verbose=0) as writer:
        for i in range(10):
            pixels = generator.integers(0, 256, (8, 9, 3), np.uint8)
            writer.write({"__key__": f"d/é{i}", "png": pixels, "cls": i - 1, "json": {"i": i}})
    pattern = str(tmp_path / "s-{00..02}.tar.gz")
    theirs = list(webdataset.WebDataset(pattern, shardshuffle=False))
    data = fl.open(pattern, extra="json")
    assert len(theirs) == 10 and data.column("name") == [sample["__key__"] for sample in theirs]
    assert list(data) == [
        {"image": s["png"], "label": int(s["cls"]), "json": json.loads(s["json"])} for s in theirs
    ]


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float16", "float32"])
def test_tensors_that_tensorflow_serialises(tf, tmp_path, dtype):
    def serialised(value):
        return tf.io.serialize_tensor(value).numpy()

    pixels = np.arange(90).reshape(5, 6, 3).astype(dtype)
    record = {"image": serialised(pixels), "label": serialised(7), "file": serialised(picture(0))}
    path = write(tmp_path / "a.tfrecord", framed(example(record)))
    assert np.array_equal(fl.open(path)[0]["image"], pixels)
    assert fl.open(path, image="file")[0] == {"image": picture(0), "label": 7}
