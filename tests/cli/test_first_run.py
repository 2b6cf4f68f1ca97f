"""What a newcomer meets on the command line: help, globs, messages and the cache's list."""

import gzip
import json
import shlex
import subprocess
import sys
from types import SimpleNamespace

import pytest
import typer
from image_folders import picture, write
from record_files import write_tar
from typer.testing import CliRunner

import feedline as fl
from feedline import _native
from feedline.cli import app
from feedline.cli.flags import Command, with_flags

COMMANDS = typer.main.get_command(app).commands


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def refusal(*arguments):
    with pytest.raises(fl.FeedlineError) as caught:
        run(*arguments)
    return str(caught.value)


@pytest.mark.parametrize("command", ["", *COMMANDS, "cache list", "cache clear"])
def test_short_help(command):
    assert "Usage" in run(*command.split(), "-h") == run(*command.split(), "--help")


@pytest.fixture
def shards(tmp_path):
    (folder := tmp_path / "shards").mkdir()
    for n in range(3):
        members = [(f"{n}{k}.jpg", picture(n * 2 + k)) for k in range(2)]
        write_tar(folder / f"{n}.tar", members)
    (folder / "Thumbs.db").write_bytes(b"\0")
    return sorted(folder.iterdir())


def test_every_command_takes_the_paths_of_a_shells_glob(shards, tmp_path, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)  # The profile would keep its handler.

    def result(command, *options):
        return json.loads(run(command, *shards, *options, "--json"))

    (split,) = result("inspect")["splits"]
    quoted = fl.open(f"{shards[0].parent}/*")
    assert eval(split["python"], {"fl": fl}).fingerprint() == quoted.fingerprint()
    assert (result("check")["samples"], result("check")["path"][-16:]) == (6, "0.tar and 2 more")
    assert result("prepare", "--to", tmp_path / "store")["samples"] == 6
    assert result("preview", "--index", 5, "--out", tmp_path / "sheet.png")["rows"]
    assert result("bench", "--seconds", 0.05, "--batch-size", 2)["images_per_s"] > 0
    quick = ["--runs", 1, "--seconds", 0.01, "--strategies", "fully-online"]
    assert result("profile", *quick)["best"]["dataset_samples"] == 6


def test_errors_name_flags(tmp_path):
    data = write(tmp_path / "data", "train/a/1.jpg", "val/a/1.jpg")
    assert refusal("bench", data).endswith("Choose one with --split.")
    assert refusal("bench", data / "val", "--batch-size", 0).startswith("--batch-size must be")
    assert refusal("profile", data / "val", "--runs", 0).startswith("--runs must be")
    with pytest.raises(fl.FeedlineError, match=r"with split=\."):
        fl.open(data)


def test_a_hint_can_be_pasted(tmp_path):
    write(tmp_path, "1.jpg", "2.jpg", "3.jpg")
    (table := tmp_path / "t.csv").write_text("path,labels\n1.jpg,polar bear\n2.jpg,bear\n3.jpg,a b")
    several, one = refusal("inspect", table).partition("Pass ")[2].split(" for several, or ")
    for hint, classes in (several, 4), (one.removesuffix(" for one."), 3):
        report = json.loads(run("inspect", table, *shlex.split(hint), "--json"))
        assert len(report["splits"][0]["classes"]) == classes


def test_a_warning_names_flags(tmp_path):
    tar = write_tar(tmp_path / "a.tar", [(f"{name}/0.jpg", picture(0)) for name in "ab"])
    for command in ["inspect"], ["preview", "--out", tmp_path / "out" / "sheet.png"]:
        line = [sys.executable, "-m", "feedline", *command, tar, "--format", "webdataset"]
        done = subprocess.run(line, capture_output=True, text=True)
        assert "--set label=False silences this" in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("python", "flags"),
    [
        ('Pass image="train/{id}.jpg".', "Pass --image 'train/{id}.jpg'."),
        ('missing="skip" leaves them out', "--set missing=skip leaves them out"),
        ("extra= adds more", "--set extra=... adds more"),
        ('prepare(on_error="skip") carries on', "--on-error skip carries on"),
        ("Pass overwrite=True.", "Pass --overwrite."),
        ("(after=), or leave jpeg_quality out", "(--after), or leave --jpeg-quality out"),
        ('storage_options={"anon": True}', "--storage-options '{\"anon\": true}'"),
        ("the image's key, image=, and 'a'", "the image's key, --image, and 'a'"),
        ("label=3 holds label=cat/1.jpg, label=4/1.jpg and 'a split= b'", None),
        ("Name it with Decode(white=), or fl.open(urls, label=True)", None),
        ("data = fl.open('a)', split='val', label=False)", None),
    ],
)
def test_rewording(monkeypatch, python, flags):
    context = COMMANDS["prepare"].make_context("prepare", ["label=3", "--to", "store"])
    monkeypatch.setattr(Command, "running", context)
    assert with_flags(python) == (flags or python)


def test_the_cache_list_names_the_data(tmp_path, shards, cache_folder):
    photos = write(tmp_path / "photos", "a/1.jpg", "b/1.jpg")
    (packed := tmp_path / "packed.tar.gz").write_bytes(gzip.compress(shards[0].read_bytes()))
    for path in photos, packed:
        list(fl.open(path))
    list(fl.Loader(fl.open(photos), fl.recipes.presto(), batch_size=2, cache="concatenated"))
    *lines, _ = run("cache", "list").splitlines()
    assert all(str(tmp_path) in line for line in lines), lines
    for expected in f"dataset index: {photos}", f"unpacked copy: {packed}", f"from {photos}":
        assert any(expected in line for line in lines), lines


def test_a_build_of_one_simd_level_is_used(monkeypatch):
    best = _native.levels()[0]
    monkeypatch.setattr("importlib.util.find_spec", lambda name: name.endswith(best) or None)
    assert _native.levels() == [best]


@pytest.mark.parametrize("runnable", [["avx512", "avx2", "plain"], ["avx2", "plain"], ["plain"]])
def test_a_processor_gets_its_best_simd_level_and_those_below(monkeypatch, runnable):
    plain = SimpleNamespace(best_level=lambda: runnable[0])
    monkeypatch.setattr("importlib.util.find_spec", lambda name: "neon" not in name or None)
    monkeypatch.setattr(_native, "_load", {"plain": plain}.__getitem__)
    assert _native.levels() == runnable
