"""`feedline inspect` and `feedline check`."""

import json
import shutil
import subprocess
import sys

import pytest
from image_folders import picture, write
from PIL import Image
from record_files import write_tar
from typer.testing import CliRunner

import feedline as fl
from feedline.cli import app


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def report(*arguments):
    return json.loads(run(*arguments, "--json").stdout)


@pytest.fixture
def data(tmp_path):
    root = write(tmp_path / "it's [data]", "train/a/1.jpg", "train/a/2.jpg", "val/a/1.jpg")
    write(root, "train/a/3.png", size=(20, 10))
    Image.new("RGB", (4, 30)).save(write(root, "train/b/1.jpg") / "train/b/1.jpg", keep_rgb=True)
    return root


def test_inspect(data):
    result = report("inspect", data)
    train, val = result["splits"]
    assert (result["format"], train["name"], train["samples"]) == ("folder", "train", 4)
    assert [(c["name"], c["samples"]) for c in train["labels"]["counts"]] == [("a", 3), ("b", 1)]
    assert val["labels"]["empty_classes"] == ["b"]
    images = train["images"]
    assert (images["width"], images["height"]["max"]) == ({"min": 4, "median": 8, "max": 20}, 30)
    assert (images["encodings"], images["fast_path_share"]) == ({"JPEG RGB": 3, "PNG RGB": 1}, 0.75)
    assert eval(val["python"], {"fl": fl}).fingerprint() == fl.open(data, "val").fingerprint()
    text = run("inspect", data, "--split", "train", "--samples", 2).stdout
    assert all(part in text for part in ("'b' with 1", "2 images at random", train["python"]))
    assert "Split val" not in text


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        (["--label", "tags"], "multi-label"),
        (["--label", "age"], "numbers"),
        (["--label", "age", "--label", "id"], "numbers"),
        (["--set", "label=False"], "none"),
    ],
)
def test_inspect_a_table(tmp_path, options, kind):
    write(tmp_path, "1.jpg", "2.jpg")
    (tmp_path / "t.csv").write_text("id,tags,age\n1,x y,1.5\n2,y,30\n")
    arguments = ["inspect", tmp_path / "t.csv", "--image", "{id}.jpg", *options]
    assert kind in run(*arguments).stdout
    assert len(eval(report(*arguments)["splits"][0]["python"], {"fl": fl})) == 2


@pytest.mark.parametrize(
    ("path", "format"),
    [
        ("cifar100_bin", "cifar"),
        ("tfrecord/imagenet_gzip", "tfrecord"),
        ("tfrecord_found/roboflow_chess", "tfrecord"),
        ("tfds/cifar10_tfrecord", "tfds"),
        ("webdataset", "webdataset"),
        ("hf_parquet/imagenet", "parquet"),
    ],
)
def test_both_commands_on_other_formats(shared, path, format):
    assert f"format {format}" in run("inspect", shared / path).stdout
    assert run("check", shared / path).exit_code == 0


def test_check_lists_rotated_files_and_duplicates_without_failing(data):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (3, 2), "red").save(data / "val/a/turned.jpg", exif=exif)
    shutil.copy(data / "train/a/1.jpg", data / "val/a/leak.jpg")
    shutil.copy(data / "train/a/3.png", data / "train/b/twin.png")
    result = report("check", data)
    assert (result["samples"], result["bad"]) == (8, [])
    assert [(s["where"][-10:], s["orientation"]) for s in result["rotated"]] == [("turned.jpg", 6)]
    for scope, names in (("across", ["1.jpg", "leak.jpg"]), ("within", ["3.png", "twin.png"])):
        (group,) = result[f"duplicates_{scope}_splits"]
        assert [sample["where"].rpartition("/")[2] for sample in group] == names
    outcome = run("check", data)
    assert outcome.exit_code == 0
    assert all(name in outcome.stdout for name in ("turned.jpg", "leak.jpg", "twin.png"))


def test_check_fails_on_bad_files(data):
    whole = picture("x", size=(64, 64))
    bad = {"cut.jpg": whole[:-600], "empty.jpg": b"", "empty2.jpg": b"", "[red]\x1b[2J.jpg": b"hi"}
    for name, content in bad.items():
        (data / "val/a" / name).write_bytes(content)
    (data / "val/a/link.jpg").symlink_to("nowhere")
    outcome, result = run("check", data), report("check", data, "--threads", 1)
    causes = {sample["where"].rpartition("/")[2]: sample["cause"] for sample in result["bad"]}
    assert (outcome.exit_code, set(causes)) == (1, {*bad, "link.jpg"})
    assert ("cut off" in causes["cut.jpg"], result["duplicates_within_splits"]) == (True, [])
    assert r"[red]\x1b[2J.jpg: it is not an image" in outcome.stdout
    assert report("inspect", data)["splits"][1]["images"]["encodings"]["unreadable"] == 4


def test_check_reads_masks(tmp_path):
    write(tmp_path, "images/1.jpg", "masks/1.png")
    (bad,) = report("check", tmp_path, "--image", "images", "--mask", "masks")["bad"]
    assert "its mask cannot be read: it is in colour" in bad["cause"]


def test_a_split_that_will_not_open_does_not_hide_the_others(data):
    write(data, "test/x/1.jpg", "test/y/1.jpg")
    outcome = run("check", data)
    assert (outcome.exit_code, "Split test cannot be opened" in outcome.stdout) == (1, True)
    assert "checked 5 samples" in outcome.stdout


def test_a_mistake_ends_with_one_message(tmp_path):
    command = [sys.executable, "-c", "from feedline.cli import main; main()", "inspect", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert "it is empty" in done.stderr


def test_a_warning_is_one_line_without_a_place_in_the_source(tmp_path):
    members = [("0.jpg", picture(0)), ("0.cls", "1"), ("1.jpg", picture(1))]
    command = [sys.executable, "-m", "feedline", "inspect", write_tar(tmp_path / "a.tar", members)]
    (line,) = subprocess.run(
        command, capture_output=True, text=True, check=True
    ).stderr.splitlines()
    assert line.startswith("feedline: warning: ") and "1 bad samples" in line


def test_one_sample_is_singular(data):
    for command in ("inspect", "check"):
        assert " 1 sample\n" in run(command, data, "--split", "val").stdout
