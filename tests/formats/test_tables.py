import tracemalloc

import numpy as np
import pytest
from image_folders import labels, picture, write

import feedline as fl
from feedline.errors import DataWarning
from feedline.formats.tables.text import read_table

NAMES = ["img/b.jpg", "img/a 1.jpg", "img/é.jpg"]
CLEAN = "path,label\nimg/b.jpg,dog\nimg/a 1.jpg,cat\nimg/é.jpg,dog\n"


@pytest.fixture
def table(tmp_path):
    write(tmp_path, *NAMES)

    def open_table(text, file="list.csv", saved_as="utf-8", **arguments):
        (tmp_path / file).write_bytes(text.encode(saved_as))
        return fl.open(tmp_path / file, **arguments)

    return open_table


def with_labels(header, *cells, sep=","):
    return "\n".join([f"path{sep}{header}", *map(sep.join, zip(NAMES, cells, strict=True))])


SAVED_FORMS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", " "),
    "stated separator": "sep=;\r\n" + CLEAN.replace(",", ";"),
    "byte-order mark": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "carriage returns": CLEAN.replace("\n", "\r"),
    "header case": CLEAN.replace("path,label", "File Name , LABEL"),
    "own header": CLEAN.replace("path,label", "foto,soort"),
    "no header": CLEAN.partition("\n")[2],
    "title without header": "Pets\n" + CLEAN.partition("\n")[2],
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,\n  \n"),
    "title": "Pets, by kind; 2024\n\n" + CLEAN,
    "padded title": "Image;\n;\n" + CLEAN.replace(",", ";"),
    "title as wide as the header": "Pets,2024\n" + CLEAN.replace("path,label", "foto,soort"),
    "title with a file name": "List of *.jpg\n" + CLEAN,
    "label called name": CLEAN.replace("label", "name"),
    "comments": CLEAN.replace("\n", "\n# checked\n"),
    "backslashes": CLEAN.replace("img/", ".\\img\\"),
    "quotes": '"path", "label"\n"img/b.jpg", "dog" \n"img/a 1.jpg","cat"\n"img/é.jpg","dog"',
    "padding": CLEAN.replace(",", " ,  ").replace("\n", " ,,\n"),
    "index column": ",label,path\n0,dog,img/b.jpg\n1,cat,img/a 1.jpg\n2,dog,img/é.jpg\n",
    "repeated header": CLEAN.replace("cat\n", "cat\npath,label\n"),
    "bare names": CLEAN.replace("img/", ""),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_table_as_people_save_it(table, form):
    data = table(SAVED_FORMS[form])
    assert data.classes == ["cat", "dog"]
    assert list(data) == [
        {"image": picture(name), "label": label}
        for name, label in zip(NAMES, [1, 0, 1], strict=True)
    ]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_named(table, encoding):
    with pytest.raises(ValueError, match="encoding="):
        table(CLEAN, saved_as=encoding)
    assert labels(table(CLEAN, saved_as=encoding, encoding=encoding)) == [1, 0, 1]


def test_a_caffe_list_and_a_list_of_paths(table):
    assert labels(table("img/b.jpg 10\nimg/a 1.jpg 2\n", "train.txt")) == [10, 2]
    assert list(table("\n".join(NAMES), "files.txt")) == [{"image": picture(n)} for n in NAMES]


@pytest.mark.parametrize(
    ("cells", "sep", "dtype", "expected"),
    [
        (["10", "2", "-1"], ",", np.int64, [10, 2, -1]),
        (["0.5", "2", "1e-2"], ",", np.float32, [0.5, 2, 0.01]),
        (["1.0", "2.0", "0.0"], ",", np.float32, [1, 2, 0]),
        (["0,5", "2", "\u22121,25"], ";", np.float32, [0.5, 2, -1.25]),
        (["1,234.5", "2,000", "0.5"], "\t", np.float32, [1234.5, 2000, 0.5]),
        (["1.234,5", "2.000", "0,5"], ";", np.float32, [1234.5, 2000, 0.5]),
        (["1\xa0234,5", "\uff12", "0,5"], "\t", np.float32, [1234.5, 2, 0.5]),
    ],
)
def test_numbers_come_as_stored(table, cells, sep, dtype, expected):
    data = table(with_labels("score", *cells, sep=sep))
    assert (data.classes, data.column("label").dtype) == (None, dtype)
    np.testing.assert_array_equal(data.column("label"), np.array(expected, dtype))


def test_several_label_columns(table):
    text = with_labels("Age,smiling,note", "31.5,TRUE,x", "20,FALSE,y", "7,TRUE,z")
    assert labels(table(text, label=["age", "smiling"])) == [[31.5, 1], [20, 0], [7, 1]]
    with pytest.raises(ValueError, match="'Age', 'smiling', 'note'"):
        table(text)
    with pytest.raises(ValueError, match="line 2: 'x' in the column 'note'"):
        table(text, label=["age", "note"])
    assert table(text, label=False, extra="note")[1]["note"] == "y"


@pytest.mark.parametrize("cell", ["b|a", "b; a", "b a", "b\xa0a", '"b, a"', "\"['b', 'a']\""])
def test_several_labels_in_a_cell(table, cell):
    data = table(with_labels("labels", cell, "", "['b']" if "[" in cell else "b"))
    assert (data.classes, labels(data)) == (["a", "b"], [[1, 1], [0, 0], [0, 1]])
    assert data[2]["label"].dtype == np.float32


def rows_of(header, cells):
    return f"path,{header}\n" + "".join(f"img/b.jpg,{cell}\n" for cell in cells)


@pytest.mark.parametrize(
    ("header", "usual", "odd"),
    [
        ("label", 1, ["salt &amp; pepper"]),
        ("labels", 30, ["salt &amp; pepper", "oil &amp; vinegar"]),
        ("labels", 30, ["cat;"]),
        ("label", 30, ["cat|dog", "cat|dog"]),
    ],
)
def test_a_stray_separator_is_asked_about(table, header, usual, odd):
    text = rows_of(header, ["cat", "dog"] * usual + odd)
    with pytest.raises(ValueError, match=f"line {2 * usual + 2}: .* one class or several"):
        table(text)
    assert table(text, label_sep="")[-1]["label"] >= 0
    assert table(text, label_sep="|" if "|" in odd[0] else ";")[-1]["label"].sum() >= 1


def test_rare_combinations_of_known_labels_are_several_labels(table):
    data = table(rows_of("label", ["a", "b", "c"] * 100 + ["a;b", "b;c"]))
    assert labels(data)[-3:] == [[0, 0, 1], [1, 1, 0], [0, 1, 1]]


def test_several_labels_stay_lists_until_a_batch_needs_them(table):
    data = table(rows_of("labels", (f"{i % 3000}|{i * 7 % 3000}" for i in range(9000))))
    tracemalloc.start()
    train, val = data.split(0.1)
    both = (val + train)[::2]
    counts = both.stored_column("label").class_counts()
    with fl.Loader(both, fl.Decode(), batch_size=4, cache="after-1", threads=1) as loader:
        batch = loader.peek()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    dense = np.concatenate([val.column("label"), train.column("label")])[::2]
    assert peak < dense.nbytes
    assert np.array_equal(counts, dense.sum(0)) and np.array_equal(batch["label"], dense[:4])


def test_several_numbers_in_a_cell(table):
    assert labels(table(with_labels("target", "0 2", "1", "2"))) == [
        [1, 0, 1],
        [0, 1, 0],
        [0, 0, 1],
    ]


def test_names_of_several_words_stay_whole(table):
    for header in ("label", "labels"):
        data = table(with_labels(header, "polar bear", "golden retriever", "None"))
        assert data.classes == ["None", "golden retriever", "polar bear"]
    doubtful = with_labels("labels", "polar bear", "bear", "sea lion")
    with pytest.raises(ValueError, match="label_sep="):
        table(doubtful)
    assert len(table(doubtful, label_sep="").classes) == 3
    assert len(table(doubtful, label_sep=" ").classes) == 4


def test_one_class_typed_in_two_ways(table):
    assert table(with_labels("label", "é", "e\u0301", "É")).classes == ["É", "é"]
    with pytest.warns(DataWarning, match=r"look alike: 'Cat', 'cat\.'"):
        table(with_labels("label", "Cat", "dog", "cat."))
    with pytest.warns(DataWarning, match="'label' is empty"):
        assert table(with_labels("label", "", "", "")).fields == ()


def test_ids_stay_text(table, tmp_path):
    write(tmp_path, "train/007.jpg", "train/1e5.jpg")
    text = "Id,breed,weight\n007,pug,3\n1e5,akita,30\n"
    data = table(text, image="train/{id}.jpg", extra=["id", "weight"])
    assert data[0] == {"image": picture("train/007.jpg"), "label": 1, "id": "007", "weight": 3}
    assert table(text, label="breed").column("name") == ["007.jpg", "1e5.jpg"]


def test_ids_without_a_header_or_their_zeros(table, tmp_path):
    write(tmp_path, "007.jpg", "012.jpg")
    data = table("7,cat\n12,1\n", image="{1:03d}.jpg")
    assert (data.column("name"), data.classes) == (["007.jpg", "012.jpg"], ["1", "cat"])


def test_a_kaggle_folder(tmp_path):
    write(tmp_path, "train/1.jpg", "train/2.jpg", "test/1.jpg")
    (tmp_path / "train.csv").write_text("id,label\n1,b\n2,a\n")
    (tmp_path / "test.csv").write_text("id\n1\n")
    (tmp_path / "sample_submission.csv").write_text("id,label\n1,a\n")
    assert labels(fl.open(tmp_path, "train", image="train/{id}.jpg")) == [1, 0]
    assert fl.open(tmp_path, "test", image="test/{id}.jpg").fields == ()


def test_a_flat_folder_with_a_table_has_its_labels(tmp_path):
    write(tmp_path, "1.jpg")
    (tmp_path / "labels.csv").write_text("file,label\n1.jpg,4\n")
    assert labels(fl.open(tmp_path)) == [4]
    assert fl.open(tmp_path, format="folder").fields == ()
    assert labels(fl.open(tmp_path, format="csv")) == [4]


def test_all_splits_share_one_class_list(table, tmp_path):
    table(CLEAN, "train.csv")
    assert labels(table("path,label\nimg/b.jpg,dog\n", "val.csv")) == [1]
    assert labels(fl.open(f"{tmp_path}/*.csv")) == [1, 0, 1, 1]
    assert labels(fl.open(f"{tmp_path}/*.csv", "val")) == [1]
    text = with_labels("label,split", "cat,train", "dog,train", "dog,val")
    assert labels(table(text, split="validation")) == [1]
    with pytest.raises(ValueError, match="split="):
        table(text)


def test_given_classes(table):
    assert labels(table(CLEAN, classes=["dog", "fox", "cat"])) == [0, 2, 0]
    assert labels(table(with_labels("label", "1", "0", "1"), classes=["x", "y"])) == [1, 0, 1]
    with pytest.raises(ValueError, match="not in the class list: 'cat'"):
        table(CLEAN, classes=["dog"])


def test_a_column_of_masks(table, tmp_path):
    write(tmp_path, "m/b.png", mode="L")
    data = table("image,mask\nimg/b.jpg,m/b.png\n", mask="mask")
    assert data[0] == {"image": picture("img/b.jpg"), "mask": picture("m/b.png", mode="L")}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows"),
        ("path,label\n", "no rows"),
        (CLEAN + "img/gone.jpg,cat\n", "line 5: the image 'img/gone.jpg' does not exist"),
        (CLEAN + "Total,3\n", "line 5"),
        (CLEAN + "img/b.jpg\n", "line 5: '' in the column 'label' is no label"),
        (CLEAN + "img/b.jpg,big,cat\n", "line 5 has more cells"),
        (CLEAN.replace("cat", '"cat'), "line 3.*quotation mark"),
        (with_labels("label", "1", "#N/A", "2"), "line 3: '#N/A'"),
        (with_labels("label", "1", "O", "2"), "line 3: 'O'.*not a plain number"),
        (with_labels("label", "5%", "10%", "2%"), "line 2: '5%'"),
        (with_labels("label", "1,5", "2", "3", sep="\t"), "decimal="),
        (with_labels("label,label", "1,2", "2,2", "3,2"), "2 columns called"),
    ],
)
def test_a_message_names_the_cause(table, text, message):
    with pytest.raises(fl.FeedlineError, match=message):
        table(text)


def test_incomplete_rows_can_be_skipped(table, tmp_path):
    text = CLEAN + "img/late.jpg,cat\nimg/b.jpg,\n"
    with pytest.warns(DataWarning, match="2 incomplete rows"):
        assert labels(table(text, missing="skip")) == [1, 0, 1]
    write(tmp_path, "img/late.jpg")
    with pytest.warns(DataWarning, match="1 incomplete rows"):
        assert labels(fl.open(tmp_path / "list.csv", missing="skip")) == [1, 0, 1, 0]


def test_an_edit_of_the_same_length_is_seen(table):
    assert labels(table(with_labels("label", "1", "2", "3"))) == [1, 2, 3]
    assert labels(table(with_labels("label", "3", "2", "1"))) == [3, 2, 1]


@pytest.mark.parametrize("copy", ["labels (1).csv", "train.csv", "annotations/labels.csv"])
@pytest.mark.parametrize("is_link", [False, True])
def test_a_copy_of_a_table_is_no_other_way_to_read_the_data(table, tmp_path, copy, is_link):
    table(CLEAN, "labels.csv")
    (path := tmp_path / copy).parent.mkdir(exist_ok=True)
    path.symlink_to(tmp_path / "labels.csv") if is_link else path.write_text(CLEAN)
    for arguments in {}, {"table": copy}:
        assert labels(fl.open(tmp_path, **arguments)) == [1, 0, 1]
    path.unlink()
    path.write_text(CLEAN.replace("cat", "cow"))
    with pytest.raises(fl.FeedlineError, match="several ways"):
        fl.open(tmp_path)


def test_a_table_is_read_in_pieces(tmp_path, monkeypatch):
    monkeypatch.setattr("feedline.data.classes._PIECE", 100)
    monkeypatch.setattr("feedline.formats.tables.text._CELLS_AT_ONCE", 5)
    captions = [f"café {n}\nand, the next line" for n in range(30)]
    rows = "".join(f'{n}.jpg,"{own}" \r\n' for n, own in enumerate(captions))
    (path := tmp_path / "a.csv").write_bytes(f"path,caption\r\n{rows}".encode())
    found = read_table(str(path), ["path"], {})
    assert found.cells("caption") == captions and list(found.lines) == list(range(2, 62, 2))
