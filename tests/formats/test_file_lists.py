import pytest
from image_folders import labels, picture, write

import feedline as fl
from feedline.errors import DataWarning


def test_a_glob_is_sorted_and_a_list_keeps_its_order(tmp_path):
    root = write(tmp_path / "set [1]", "b.jpg", "a.jpg", "c.png", "._a.jpg")
    assert fl.open(f"{root}/*.jpg").column("name") == ["a.jpg", "b.jpg"]
    data = fl.open([root / "c.png", str(root / "a.jpg"), root / "c.png"])
    assert list(data) == [{"image": picture(name)} for name in ("c.png", "a.jpg", "c.png")]
    assert len(fl.open(root.glob("[ab].jpg"))) == 2
    assert len(fl.open(root / "a.jpg")) == 1


def test_a_path_that_exists_wins_over_a_pattern(tmp_path):
    write(tmp_path, "a[1].jpg", "a1.jpg")
    assert fl.open(f"{tmp_path}/a[1].jpg").column("name") == ["a[1].jpg"]


def test_braces(tmp_path):
    write(tmp_path, "08.jpg", "09.jpg", "10.jpg", "10.png")
    assert fl.open(f"{tmp_path}/{{09..10}}.jpg").column("name") == ["09.jpg", "10.jpg"]
    assert len(fl.open(f"{tmp_path}/1*.{{jpg,png}}")) == 2
    with pytest.raises(FileNotFoundError, match=r"11\.jpg"):
        fl.open(f"{tmp_path}/{{09..11}}.jpg")
    with pytest.raises(FileNotFoundError, match="no file matches"):
        fl.open(f"{tmp_path}/*.gif")
    with pytest.raises(ValueError, match="globs"):
        fl.open(f"{tmp_path}/{{0..99999999999}}/*.jpg")


def test_labels_come_from_the_folders_that_differ(tmp_path):
    write(tmp_path, "train/a/1.jpg", "train/b/deep/1.jpg", "train/c/1.jpg", "val/c/1.jpg")
    write(tmp_path, "val/a/1.jpg", "train/__MACOSX/a/1.jpg")
    for pattern in ("train/**/*.jpg", "train/**", "train/*"):
        data = fl.open(f"{tmp_path}/{pattern}")
        assert (data.classes, labels(data)) == (["a", "b", "c"], [0, 1, 2])
    assert labels(fl.open(f"{tmp_path}/val/*/*.jpg")) == [0, 2]
    assert labels(fl.open(f"{tmp_path}/**/*.jpg", "val")) == [0, 2]
    assert labels(fl.open(f"{tmp_path}/val/c/*.jpg", classes=["a", "c"])) == [1]
    assert fl.open(f"{tmp_path}/val/*/*.jpg", label=False).fields == ()


def test_a_label_for_each_file(tmp_path):
    files = [write(tmp_path, name) / name for name in ("2.jpg", "1.jpg")]
    assert labels(fl.open(files, label=[5, 3])) == [5, 3]
    assert fl.open(files, label=["dog", "cat"]).classes == ["cat", "dog"]
    with pytest.raises(ValueError, match="2 images, but 1 labels"):
        fl.open(files, label=[1])


def test_other_files_are_left_out_aloud(tmp_path):
    write(tmp_path, "1.jpg", "2.jpg")
    (tmp_path / "notes.txt").write_text("text")
    with pytest.warns(DataWarning, match="notes.txt"):
        assert len(fl.open(f"{tmp_path}/*")) == 2
