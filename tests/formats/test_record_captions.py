"""Captions and metadata in records, and img2dataset's folders."""

import json
import pickle
from functools import partial

import numpy as np
import pytest
from record_files import picture, write, write_parquet, write_samples, write_tar, write_tfrecord

import feedline as fl
from feedline.data.source import Source
from feedline.errors import ArgumentError, DataWarning, SampleError
from feedline.formats.records import stated_sizes
from feedline.formats.records.scanned import ScannedShards
from feedline.io.file_reader import FileTable

CAPTIONS = ["a café by the sea", "", "two dogs on a beach", "un 猫 sur le toit"]


@pytest.fixture(params=["tar", "tfrecord", "parquet", "arrow"])
def stored(request, tmp_path):
    return lambda **columns: write_samples(tmp_path / f"a.{request.param}", columns)


def texts(data):
    """Each sample's caption, or why it is bad."""
    found = []
    for index in range(len(data)):
        try:
            found.append(data[index]["text"])
        except SampleError as error:
            found.append(str(error))
    return found


@pytest.mark.parametrize("key", ["text", "caption"])
def test_captions_come_unasked(stored, key):
    path = stored(**{key: CAPTIONS}, label=[0, 1, 0, 1])
    data, plain = fl.open(path), fl.open(path, text=False)
    batch = fl.Loader(pickle.loads(pickle.dumps(data)), fl.Decode(), batch_size=4).peek()
    assert batch["text"] == data.column("text") == CAPTIONS and data.schema["text"].kind == "text"
    assert plain.fields == ("label",) and plain.fingerprint() == data.fingerprint()
    assert (plain.stamps(np.arange(4)) != data.stamps(np.arange(4))).all()


def test_another_key_and_several_captions(stored):
    lists = [["a cat", "one cat"], ["a dog"]]
    path = stored(captions=lists, blip=["x", "y"])
    assert texts(fl.open(path)) == lists and texts(fl.open(path, text="blip")) == ["x", "y"]


def test_extras_and_kinds_that_name_what_is_there_anyway(stored):
    data = fl.open(
        stored(caption=["a", "b"], score=[0.5, 0.25]), extra="score", kinds={"text": "text"}
    )
    assert texts(data) == ["a", "b"] and (data.column("score") > 0.3).tolist() == [True, False]


def test_a_caption_that_is_asked_for_as_an_extra_comes_only_as_that(stored):
    path = stored(caption=["a", "b"])
    assert fl.open(path, extra="caption").fields == ("caption",)
    assert set(fl.open(path, extra="caption", text="caption").fields) == {"caption", "text"}


def test_a_caption_is_never_a_class(stored):
    sentences = [f"a photo of {n} cats" for n in range(4)]
    data = fl.open(stored(label=sentences))
    assert (data.classes, data.fields, texts(data)) == (None, ("text",), sentences)
    assert fl.open(stored(label=sentences[:2] * 2)).classes == sentences[:2]


def test_a_missing_caption_is_a_bad_sample(stored):
    data = fl.open(stored(caption=[None, "a", "b", "c"]))
    assert texts(data)[0].startswith("sample 0 (") and "caption" in texts(data)[0]
    with (
        pytest.warns(DataWarning),
        fl.Loader(data, fl.Decode(), batch_size=3, on_error="skip") as loader,
    ):
        assert {text for batch in loader for text in batch["text"]} == {"a", "b", "c"}


def test_captions_that_cannot_be_read(tmp_path):
    import pyarrow as pa

    stored = [b"\xef\xbb\xbfa cat\r\n", b"caf\xe9"]
    members = [
        m for n, text in enumerate(stored) for m in [(f"{n}.jpg", picture(n)), (f"{n}.txt", text)]
    ]
    columns = {"image": [picture(0)] * 2, "text": pa.array(stored).view(pa.string())}
    for path in (
        write_tar(tmp_path / "a.tar", members),
        write_tfrecord(tmp_path / "a.tfrecord", [{"jpg": picture(0), "txt": t} for t in stored]),
        write_parquet(tmp_path / "b.parquet", columns, write_statistics=False),
    ):
        good, bad = texts(fl.open(path))
        assert good == "a cat" and "not UTF-8" in bad and path.name in bad
    notes = [
        '{"caption": "a", "score": NaN}',
        '{"caption": ',
        '{"caption": 3}',
        '{"caption": "\\ud83d"}',
    ]
    members = [
        m for n, text in enumerate(notes) for m in [(f"{n}.jpg", picture(n)), (f"{n}.json", text)]
    ]
    good, broken, *others = texts(fl.open(write_tar(tmp_path / "c.tar", members)))
    assert good == "a" and "cannot be read" in broken and all("not text" in own for own in others)


def test_a_number_in_a_text_file_is_a_label(tmp_path):
    members = [m for n in range(2) for m in [(f"{n}.jpg", picture(n)), (f"{n}.txt", f"{n}\n")]]
    assert fl.open(write_tar(tmp_path / "a.tar", members))[1] == {"image": picture(1), "label": 1}


@pytest.mark.filterwarnings("ignore::feedline.errors.DataWarning")
def test_columns_of_metadata(stored):
    data = fl.open(
        stored(text=CAPTIONS, score=[0.5, None, 0.25, 0.75], lang=["en", "fr", None, "en"])
    )
    assert np.array_equal(data.column("score"), [0.5, np.nan, 0.25, 0.75], equal_nan=True)
    good = data.select(data.column("score") > 0.3)
    assert texts(good) == CAPTIONS[::3] and (good + data).column("lang") == [
        "en",
        "en",
        "en",
        "fr",
        "",
        "en",
    ]
    with pytest.raises(ArgumentError, match="'score'"):
        data.column("scores")


def downloads():
    """Two shards of five URLs, as img2dataset describes them. Every third has failed."""
    for shard in range(2):
        rows = []
        for n in (3, 0, 4, 1, 2):
            number = 5 * shard + n
            failed = number % 3 == 0
            row = {"similarity": number / 10, "caption": f"photo {number}", "url": f"u{number}"}
            row |= {
                "key": f"{shard:05}{n:04}",
                "status": "failed_to_download" if failed else "success",
            }
            sizes = {"width": 16, "height": 12, "original_width": 64, "original_height": 48}
            row |= {"error_message": "404" if failed else None}
            row |= dict.fromkeys(sizes) if failed else sizes
            rows.append(
                (row | {"exif": None if failed else "{}"}, None if failed else picture(number))
            )
        yield f"{shard:05}", rows


def write_img2dataset(folder, output):
    for name, rows in downloads():
        columns = {key: [row[key] for row, _ in rows] for key in rows[0][0]}
        if output == "parquet":
            columns["jpg"] = [image for _, image in rows]
        write_parquet(folder / f"{name}.parquet", columns)
        write(folder / f"{name}_stats.json", b'{"count": 5, "successes": 3}')
        fetched = [
            (row, {"jpg": image, "txt": row["caption"].encode()}) for row, image in rows if image
        ]
        members = [
            (f"{row['key']}.{suffix}", content)
            for row, own in fetched
            for suffix, content in (own | {"json": json.dumps(row).encode()}).items()
        ]
        if output == "webdataset":
            write_tar(folder / f"{name}.tar", members)
        elif output == "tfrecord":
            samples = [
                {k: v for k, v in (row | own).items() if v is not None} for row, own in fetched
            ]
            write_tfrecord(folder / f"{name}.tfrecord", samples)
        for member, content in members if output == "files" else ():
            write(folder / name / member, content)
    return folder


@pytest.mark.parametrize("output", ["webdataset", "parquet", "tfrecord", "files"])
def test_img2dataset(tmp_path, output):
    data = fl.open(write_img2dataset(tmp_path, output))
    assert len(data) == 6 and data.classes is None
    similar = data.select(data.column("similarity") > 0.45)
    assert {(s["image"], s["text"]) for s in similar} == {
        (picture(n), f"photo {n}") for n in (5, 7, 8)
    }


@pytest.mark.parametrize("beside", ["parquet", "nothing", "another's"])
def test_a_column_of_tars_is_read_once_and_without_the_images(tmp_path, monkeypatch, beside):
    write_img2dataset(tmp_path, "webdataset")
    if beside == "nothing":
        (tmp_path / "00001.parquet").unlink()
    elif beside == "another's":
        write(tmp_path / "00001.parquet", (tmp_path / "00000.parquet").read_bytes())
    first, second = fl.open(tmp_path), fl.open(tmp_path)
    first.column("url"), second.column("url")
    reads, read = [], ScannedShards.read

    def noting(*arguments):
        reads.extend((found := read(*arguments)).as_bytes())
        return found

    monkeypatch.setattr(ScannedShards, "read", noting)
    for data in (first, second):
        assert data.column("similarity").tolist() == [0.4, 0.1, 0.2, 0.8, 0.5, 0.7]
    assert len(reads) == (0 if beside == "parquet" else 6)
    assert all(content.startswith(b"{") for content in reads)


def test_a_column_has_no_value_from_a_damaged_tfrecord(tmp_path):
    samples = [{"image": picture(0).ljust(200_000, b"\0"), "note": note} for note in ("ab", "yz!")]
    path = write_tfrecord(tmp_path / "a.tfrecord", samples * 20 + [samples[0] | {"note": "last"}])
    path.write_bytes(path.read_bytes().replace(b"last", b"lost"))
    with pytest.warns(DataWarning):
        assert fl.open(path, label=False).column("note")[-3:] == ["ab", "yz!", ""]


def test_a_column_of_unchecked_tfrecords_is_read_from_their_ends(tmp_path, monkeypatch):
    image, note = picture(0).ljust(200_000, b"\0"), "x" * 90_000
    samples = [
        {"before": "a", "image": image, "after": 0.5},
        {"image": picture(1), "after": 1.5, "before": "b"},
        {"before": "c" * 9000, "image": image, "after": 2.5},  # These two are read whole.
        {"note": note, "before": "d", "after": 3.5, "image": image},
        *({"after": 4.5, "before": "e", "image": image} for _ in range(4)),
    ]
    path, lengths = write_tfrecord(tmp_path / "a.tfrecord", samples), []
    data = fl.open(path, label=False, check_crc=False)
    read = FileTable.read_ranges
    monkeypatch.setattr(FileTable, "read_ranges", lambda *a: lengths.extend(a[3]) or read(*a))
    assert data.column("after").tolist() == [sample["after"] for sample in samples]
    assert 500_000 < sum(lengths) < 600_000
    assert data.column("before") == [sample["before"] for sample in samples]


@pytest.mark.parametrize("output", ["webdataset", "parquet"])
def test_sizes_come_from_metadata_that_the_images_bear_out(tmp_path, monkeypatch, output):
    monkeypatch.setattr(stated_sizes, "_CHECKED", 1)
    asked, from_headers = [], Source.sizes
    monkeypatch.setattr(Source, "sizes", lambda *own: asked.extend(own[1]) or from_headers(*own))
    data = fl.open(write_img2dataset(tmp_path / "true", output))
    assert data.sizes().tolist() == [[12, 16]] * 6 and len(asked) <= 2

    monkeypatch.setattr(stated_sizes, "_CHECKED", 16)
    monkeypatch.setitem(globals(), "picture", partial(picture, size=(8, 4)))
    assert fl.open(write_img2dataset(tmp_path / "resized", output)).sizes().tolist() == [[8, 4]] * 6
