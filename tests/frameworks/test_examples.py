"""Each example learns something in a short run, and the GPU benchmark runs."""

import re

import numpy as np
import pytest
from PIL import Image, ImageDraw
from training import TESTS, free_port, run_python

import feedline as fl

pytestmark = pytest.mark.frameworks

EXAMPLES, BENCHMARKS = TESTS.parent / "examples", TESTS.parent / "benchmarks"


def accuracies(output):
    return [float(found) for found in re.findall(r"test accuracy ([\d.]+)", output)]


@pytest.mark.parametrize("name", ["jax", "keras", "supcon"])
def test_an_example_beats_guessing(shared, name):
    (output,) = run_python(
        EXAMPLES / f"cifar_{name}.py", shared / "cifar10_bin", "--epochs=1", JAX_NUM_CPU_DEVICES="2"
    )
    assert accuracies(output)[-1] > 0.2


def test_the_torch_example_trains_under_torchrun(shared):
    torchrun = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    (output,) = run_python(
        *torchrun, EXAMPLES / "cifar_torch.py", shared / "cifar10_bin", "--epochs=1"
    )
    (accuracy,) = accuracies(output)
    assert accuracy > 0.3


def test_the_torch_example_reads_other_formats_and_its_own_checkpoint(
    shared, tmp_path, monkeypatch, capsys
):
    for split in ("train", "test"):
        data = fl.open(shared / "cifar10_bin", split)
        for sample in map(data.__getitem__, range(130)):
            (folder := tmp_path / "png" / split / data.classes[sample["label"]]).mkdir(
                parents=True, exist_ok=True
            )
            Image.fromarray(np.asarray(sample["image"])).save(
                folder / f"{len(list(folder.iterdir()))}.png"
            )
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr(
        "sys.argv", ["", str(tmp_path / "png"), "--epochs=2", f"--checkpoint={tmp_path / 'run.pt'}"]
    )
    from cifar_torch import main

    for epochs_left in (2, 0):
        main()
        assert len(accuracies(capsys.readouterr().out)) == epochs_left


def draw_scenes(folder, count, rng):
    """Each has a reddish and a greenish disc, and a mask whose top row is to be ignored."""
    for name in ("images", "masks"):
        (folder / name).mkdir(parents=True)
    for number in range(count):
        size = rng.integers(40, 60, 2)
        mask = Image.new("L", size.tolist())
        for label in (1, 2):
            ImageDraw.Draw(mask).circle((size * rng.uniform(0.2, 0.8, 2)).tolist(), 10, fill=label)
        colours = np.array([[70, 70, 70], [170, 70, 70], [70, 170, 70]])[np.asarray(mask)]
        image = (colours + rng.integers(-60, 60, colours.shape)).astype(np.uint8)
        Image.fromarray(image).save(folder / "images" / f"{number}.jpg")
        mask.paste(255, (0, 0, mask.width, 1))
        mask.save(folder / "masks" / f"{number}.png")


def test_the_segmentation_example_finds_drawn_discs(tmp_path):
    rng = np.random.default_rng(0)
    draw_scenes(tmp_path / "train", 128, rng)
    draw_scenes(tmp_path / "val", 24, rng)
    small = ["--classes=3", "--size=32", "--batch-size=8", "--epochs=4"]
    (output,) = run_python(EXAMPLES / "segmentation_torch.py", tmp_path, *small)
    scores = [float(found) for found in re.findall(r"mean IoU ([\d.]+)", output)]
    # Calling everything background scores under a third.
    assert len(scores) == 4 and scores[-1] > 0.8


def test_the_gpu_benchmark_runs_on_the_cpu(shared):
    small = [
        "--device=cpu",
        "--batch-size=2",
        "--size=32",
        "--threads=1",
        "--warm-up=1",
        "--steps=1",
        "--rounds=1",
    ]
    (output,) = run_python(BENCHMARKS / "gpu_training.py", shared / "imagenet500", *small)
    assert re.findall(r"^(.+?) +[\d,]+ images/s", output, re.M)[:3] == [
        "no loader",
        "feedline",
        "DataLoader",
    ]
