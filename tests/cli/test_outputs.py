"""No command replaces a file that is not its own, or adds one to a dataset."""

import os
from pathlib import Path

import pytest
from pictures import jpegs
from record_files import write, write_tfrecord
from storing import contents
from typer.testing import CliRunner

import feedline as fl
from feedline.cli import app
from feedline.store.folder import StoreFolder

QUICK = ["--strategies", "concatenated", "--runs", 1, "--seconds", 0, "--samples", 2]
REPORTS = ["--csv", "--runs-csv", "--system-csv", "--html"]


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number, file in enumerate(jpegs(4)):
        write(tmp_path / "holiday" / f"{number}.jpg", file)
    write(tmp_path / "mine.jpg", file)
    write(tmp_path / "t.csv", b"file,label\nholiday/0.jpg,a\nholiday/1.jpg,b\n")
    (tmp_path / "link.csv").symlink_to("t.csv")
    (tmp_path / "alias").symlink_to("holiday")


def assert_refused(message, *arguments):
    before = contents(Path.cwd())
    with pytest.raises(fl.errors.ArgumentError, match=message):
        run(*arguments)
    assert contents(Path.cwd()) == before


@pytest.mark.parametrize("option", REPORTS)
def test_a_report_replaces_no_input_and_joins_no_dataset(option):
    for target in ("t.csv", "link.csv", "holiday/0.jpg", "holiday"):
        assert_refused("is not a profile's", "profile", "t.csv", option, target)
    for target in ("holiday/report", "alias/new/report"):
        assert_refused(f"lies in the dataset.*{option}", "profile", "holiday", option, target)


def test_a_report_replaces_an_earlier_one_unless_it_is_loaded():
    reports = [word for option in REPORTS for word in (option, f"{option[2:]}.csv")]
    for _ in range(2):
        run("profile", "t.csv", *QUICK, *reports)
    assert_refused("--load and --csv", "profile", "--load", "csv.csv", "--csv", "./csv.csv")
    assert_refused("--csv and --html", "profile", "t.csv", "--csv", "new", "--html", "new")

    profile = fl.Profile.load("csv.csv")
    for save in (profile.to_json, profile.to_html, profile.to_csv):
        Path("own").write_bytes(b"")
        save("own"), save("own")
        with pytest.raises(fl.errors.ArgumentError, match="is not a profile's"):
            save("t.csv")
    assert len(fl.open("t.csv")) == 2


def test_a_profile_may_try_its_stores_on_the_datasets_disk():
    run("profile", "holiday", *QUICK, "--shards", 1, "--directory", "holiday")
    assert len(os.listdir("holiday")) == 4


@pytest.mark.parametrize("data", ["holiday", "alias", "holiday/*.jpg", "t.csv"])
def test_a_sheet_joins_no_dataset(data):
    for target in ("holiday/0.jpg", "holiday/new.png", "alias/new.png"):
        assert_refused("lies in the dataset.*--out", "preview", data, "--out", target)


def test_a_sheet_does_not_go_to_a_working_folder_of_images(monkeypatch):
    monkeypatch.chdir("holiday")
    assert_refused("--out", "preview", ".")
    assert_refused("--out", "demo")


@pytest.mark.parametrize("name", ["sheet.png", "sheet.jpg", "sheet.webp"])
def test_a_sheet_replaces_only_a_sheet(name):
    for seed in range(2):
        run("preview", "holiday", "--out", name, "--seed", seed)
    assert_refused("is not a contact sheet", "preview", "holiday", "--out", "mine.jpg")
    assert_refused("is not a contact sheet", "demo", "--out", "t.csv")


def test_prepare_adds_no_store_to_its_dataset_and_caps_skipping():
    assert_refused("is not a store", "prepare", "holiday", "--to", "holiday")
    write(Path("holiday/4.jpg"), b"")
    with pytest.raises(fl.SampleError, match="--max-errors 0"):
        run("prepare", "holiday", "--to", "store", "--on-error", "skip", "--max-errors", 0)


def write_splits():
    for number, file in enumerate(jpegs(8)):
        write(Path("ds", ("train", "val")[number // 4], "ab"[number % 2], f"{number}.jpg"), file)


def write_cifar():
    for name in [f"data_batch_{n}.bin" for n in range(1, 6)] + ["test_batch.bin"]:
        write(Path("cifar", name), bytes(2 * 3073))


@pytest.mark.parametrize(
    ("path", "split", "to"),
    [
        ("holiday", None, "holiday/store"),
        ("ds/train", None, "ds/train/store"),
        ("ds", "train", "ds/train/stores/small"),
        ("ds", "train", "ds/val/store"),
        ("cifar", "train", "cifar/store"),
    ],
)
def test_a_store_in_a_subfolder_changes_no_dataset_at_any_time(path, split, to, monkeypatch):
    write_splits(), write_cifar()
    seen = []

    def look():
        data = fl.open(path, split)
        seen.append((data.format, data.classes, data.column("name")))

    for name in "begin", "finish":  # Before the manifest is there, and with all shards written.
        method = getattr(StoreFolder, name)
        monkeypatch.setattr(StoreFolder, name, lambda *a, method=method: look() or method(*a))
    look()
    store = fl.prepare(fl.open(path, split), to=to)
    look()
    assert seen == [seen[0]] * 4 and len(store) == len(seen[0][2])


def test_a_store_takes_no_class_folder_and_no_place_among_shards():
    write_splits()
    Path("ds/train/empty").mkdir()
    write_tfrecord(Path("shards/a.tfrecord"), [{"image": jpegs(1)[0]}])
    for data, to in ("ds/train", "empty"), ("ds/train", "empty/store"), ("shards", "store"):
        assert_refused("lies in the dataset", "prepare", data, "--to", f"{data}/{to}")


def test_a_sheet_joins_no_other_split():
    write_splits()
    for data in ["ds", "--split", "train"], ["ds/train"]:
        assert_refused("lies in the dataset", "preview", *data, "--out", "ds/val/a/sheet.png")


def test_a_sheet_may_lie_beside_record_files():
    write_cifar()
    write_tfrecord(Path("shards/a.tfrecord"), [{"image": jpegs(1)[0]}])
    for folder, split, format in ("cifar", "train", "cifar"), ("shards", None, "tfrecord"):
        data = [folder, "--split", split] if split else [folder]
        run("preview", *data, "--out", f"{folder}/sheet.png")
        assert Path(folder, "sheet.png").exists() and fl.open(folder, split).format == format
        assert_refused("lies in the dataset", "preview", *data, "--out", f"{folder}/out/sheet.png")
