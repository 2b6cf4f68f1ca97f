"""Captions beside image files: in text files, in JSON lines and in tables."""

import json
import pickle
import tarfile

import pytest
from image_folders import write
from layout_files import follow_hints, put

import feedline as fl

pytestmark = pytest.mark.filterwarnings("error::feedline.errors.DataWarning")

CAPTIONS = {"1": "A dog, asleep.", "2": "猫 on the roof", "3": "two owls\nin a barn"}


@pytest.fixture
def images(tmp_path):
    return write(tmp_path, *(f"{name}.jpg" for name in CAPTIONS))


def put_lines(root, rows):
    return put(root / "metadata.jsonl", *map(json.dumps, rows))


def delivered(data, **options):
    with fl.Loader(data, fl.Decode(), batch_size=1, threads=1, **options) as loader:
        return [text for batch in loader for text in batch["text"]]


@pytest.mark.parametrize("name", ["{}.txt", "{}.caption", "{}.jpg.txt", "captions/{}.txt"])
def test_text_files(images, name):
    before = fl.open(images).fingerprint()
    for stem, caption in CAPTIONS.items():
        put(images / name.format(stem), "\ufeff" + caption.replace("\n", "\r\n"))
    data = fl.open(images)
    assert delivered(data) == data.column("text") == list(CAPTIONS.values())
    assert (data.schema["text"].kind, data.fingerprint()) == ("text", before)
    assert fl.open(images, text=False).fields == ()


def test_text_files_in_class_folders_and_in_a_folder_of_their_own(tmp_path):
    write(tmp_path, "a/cat/1.jpg", "a/dog/1.jpg", "b/images/1.jpg")
    put(tmp_path / "a/cat/1.txt", "purrs"), put(tmp_path / "a/dog/1.txt", "barks")
    put(tmp_path / "b/captions/1.txt", "hoots")
    assert [(s["label"], s["text"]) for s in fl.open(tmp_path / "a")] == [
        (0, "purrs"),
        (1, "barks"),
    ]
    assert fl.open(tmp_path / "b")[0]["text"] == "hoots"
    assert fl.open(tmp_path / "b/images", text="captions")[0]["text"] == "hoots"


def test_numbers_are_no_captions(images):
    for stem in CAPTIONS:
        put(images / f"{stem}.txt", "0 0.5 0.5 0.2 0.1")
    assert "text" not in fl.open(images, format="folder").fields


def test_few_text_files_are_asked_about(images):
    put(images / "1.txt", "a dog")
    assert [data.fields for data in follow_hints(images)] == [("text",), ()]


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "no caption file"), (b"caf\xe9", "not UTF-8")]
)
def test_a_bad_text_file_is_a_bad_sample(images, content, cause):
    put(images / "1.txt", "one"), put(images / "3.txt", "three")
    if content:
        (images / "2.txt").write_bytes(content)
    with pytest.raises(fl.SampleError, match=rf"2\.jpg.*{cause}"):
        delivered(fl.open(images))
    with pytest.warns():
        assert set(delivered(fl.open(images), on_error="skip")) == {"one", "three"}


@pytest.mark.parametrize("title", ["text", "caption", "additional_feature"])
def test_json_lines(images, title):
    put_lines(
        images, [{"file_name": f"{n}.jpg", title: own, "seed": 7} for n, own in CAPTIONS.items()]
    )
    data = fl.open(images)
    assert (data.fields, data.classes, delivered(data)) == (
        ("text",),
        None,
        list(CAPTIONS.values()),
    )


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"file_name": "2.jpg", "te', "line 2, is not valid JSON"),
        (b'{"file_name": "2.jpg", "text": "caf\xe9"}', "line 2, is not UTF-8"),
        (b'{"file_name": "2.jpg", "text": "\\ud83d"}', "line 2, is not UTF-8"),
        (b"[2]", "line 2, is no JSON object"),
        (b'{"file_name": "2.jpg", "text": null}', "line 2, has no caption"),
    ],
)
def test_a_bad_line_is_a_bad_sample(images, line, cause):
    good = b'{"file_name": "1.jpg", "text": "one"}', b'{"file_name": "3.jpg", "text": ""}'
    (images / "metadata.jsonl").write_bytes(b"\n".join([good[0], line, good[1]]))
    data = fl.open(images)
    assert (len(data), data[0]["text"], data[2]["text"]) == (3, "one", "")
    with pytest.raises(fl.SampleError, match=cause):
        delivered(data)
    with pytest.warns():
        assert set(delivered(data, on_error="skip")) == {"one", ""}


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("captions.txt", ["image,caption", "1.jpg,a dog", "2.jpg,a cat", '1.jpg,"a dog, asleep"']),
        ("Flickr.token.txt", ["1.jpg#0\ta dog", "1.jpg#1\ta dog, asleep", "2.jpg#0\ta cat"]),
        ("t.tsv", ["file\tcaption_1\tcaption_2", "1.jpg\ta dog\ta dog, asleep", "2.jpg\ta cat\t"]),
        (
            "t.json",
            [
                json.dumps(
                    {"1.jpg": {"text": ["a dog", "a dog, asleep"]}, "2.jpg": {"text": "a cat"}}
                )
            ],
        ),
    ],
)
def test_several_captions_for_an_image(tmp_path, name, lines):
    write(tmp_path, "Images/1.jpg", "Images/2.jpg")
    for path in put(tmp_path / name, *lines), tmp_path:
        assert fl.open(path).column("text") == [["a dog", "a dog, asleep"], ["a cat"]]


def test_a_caption_is_never_a_class(images):
    rows = ["1.jpg,a dog in the rain", "2.jpg,the roof of a barn"]
    table = put(images / "t.csv", "file,label", *rows)
    assert fl.open(table).fields == ("text",)
    assert len(fl.open(table, label="label", label_sep="").classes) == 2
    put(table, "file,label,prompt", "1.jpg,dog,wet", "2.jpg,barn,red")
    assert fl.open(table)[0] | {"image": 0} == {"image": 0, "label": 1, "text": "wet"}


def test_class_folders_stay_beside_a_table_of_captions(tmp_path):
    write(tmp_path, "cat/1.jpg", "dog/2.jpg")
    rows = ({"file_name": name, "text": "hi"} for name in ("dog/2.jpg", "cat/1.jpg"))
    data = fl.open(put(tmp_path / "metadata.jsonl", "{", *map(json.dumps, rows)).parent)
    assert [(data[n]["label"], data[n]["text"]) for n in (1, 2)] == [(1, "hi"), (0, "hi")]


def test_a_caption_that_is_asked_for_as_an_extra_comes_only_as_that(images):
    table = put(images / "all.csv", "image,label,caption", "1.jpg,dog,a dog", "2.jpg,cat,")
    data = fl.open(table, extra="caption")
    assert data.fields == ("label", "caption") and data[1]["caption"] == ""


def test_a_tar_of_a_folder_gives_the_same_captions(images, tmp_path_factory):
    for stem, caption in CAPTIONS.items():
        saved = f"\ufeff{caption}\u3000\n".replace("\n", "\r\n")
        (images / f"{stem}.txt").write_bytes(saved.encode())
    with tarfile.open(path := tmp_path_factory.mktemp("shards") / "00000.tar", "w") as tar:
        for file in sorted(images.iterdir()):
            tar.add(file, file.name)
    assert delivered(fl.open(path)) == delivered(fl.open(images)) == list(CAPTIONS.values())


@pytest.mark.parametrize("table", ["metadata.jsonl", "captions.csv"])
def test_any_column_of_a_table_can_filter(images, table):
    def save(*rows):
        if table.endswith(".csv"):
            put(images / table, "image,caption,score", *(",".join(map(str, row)) for row in rows))
        else:
            put_lines(images, [{"file_name": f, "text": t, "score": s} for f, t, s in rows])

    owls, dog = ("3.jpg", "two owls in a barn", 0.5), ("1.jpg", "a dog on a bed", 0.25)
    save(owls, dog, cat := ("2.jpg", "a cat on the roof", 0.75))
    data = pickle.loads(pickle.dumps(fl.open(images)))
    assert data.fields == ("text",) and data.column("score").tolist() == [0.5, 0.25, 0.75]
    good = data.select(data.column("score") > 0.3)
    assert delivered(good) == [owls[1], cat[1]]
    assert fl.mix([good, data]).column("score").tolist() == [0.5, 0.75, 0.5, 0.25, 0.75]
    save(cat, owls, dog, owls)
    with pytest.raises(fl.errors.FormatError, match="has changed"):
        data.column("score")
