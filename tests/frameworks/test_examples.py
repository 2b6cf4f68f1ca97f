"""Each example learns something in a short run, and the GPU benchmark runs."""

import itertools
import json
import re
import runpy

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from annotated import write_yolo
from pictures import encoded, photo
from PIL import Image, ImageColor, ImageDraw
from record_files import write, write_tar
from training import TESTS, free_port, run_python

import feedline as fl

pytestmark = pytest.mark.frameworks

EXAMPLES, BENCHMARKS = TESTS.parent / "examples", TESTS.parent / "benchmarks"


@pytest.fixture
def run(monkeypatch, capsys):
    """Runs an example in this process, which has the large libraries imported already."""

    def run(name, *arguments):
        monkeypatch.setattr("sys.argv", ["", *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / f"{name}.py"))["main"]()
        return capsys.readouterr().out

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield run
    torch.set_num_threads(threads)


def figures(name, output):
    return [float(found) for found in re.findall(rf"{name}[ ':]+([\d.]+)", output)]


def accuracies(output):
    return figures("test accuracy", output)


def torchrun(*arguments):
    job = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    (output,) = run_python("-m", "torch.distributed.run", *job, *arguments)
    return output


@pytest.mark.parametrize("name", ["jax", "keras", "supcon"])
def test_an_example_beats_guessing(shared, name):
    (output,) = run_python(
        EXAMPLES / f"cifar_{name}.py", shared / "cifar10_bin", "--epochs=1", JAX_NUM_CPU_DEVICES="2"
    )
    assert accuracies(output)[-1] > 0.2


def test_the_torch_example_trains_under_torchrun(shared):
    output = torchrun(EXAMPLES / "cifar_torch.py", shared / "cifar10_bin", "--epochs=1")
    (accuracy,) = accuracies(output)
    assert accuracy > 0.3


def test_the_torch_example_reads_other_formats_and_its_own_checkpoint(shared, tmp_path, run):
    for split in ("train", "test"):
        data = fl.open(shared / "cifar10_bin", split)
        for sample in map(data.__getitem__, range(130)):
            (folder := tmp_path / "png" / split / data.classes[sample["label"]]).mkdir(
                parents=True, exist_ok=True
            )
            Image.fromarray(np.asarray(sample["image"])).save(
                folder / f"{len(list(folder.iterdir()))}.png"
            )
    for epochs_left in (2, 0):
        output = run(
            "cifar_torch", tmp_path / "png", "--epochs=2", f"--checkpoint={tmp_path}/run.pt"
        )
        assert len(accuracies(output)) == epochs_left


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


def test_the_segmentation_example_finds_drawn_discs(tmp_path, run):
    rng = np.random.default_rng(0)
    draw_scenes(tmp_path / "train", 128, rng)
    draw_scenes(tmp_path / "val", 24, rng)
    small = ["--classes=3", "--size=32", "--batch-size=8", "--epochs=4", "--lr=0.01"]
    output = run("segmentation_torch", tmp_path, "--encoder=test_resnet", "--no-pretrained", *small)
    scores = figures("mean IoU", output)
    # Calling everything background scores under a third.
    assert len(scores) == 4 and scores[-1] > 0.8


def test_the_faster_rcnn_example_learns_from_yolo(tmp_path, run):
    for split in "train", "val":
        write_yolo(tmp_path / "images" / split, tmp_path / "labels" / split)
    write(tmp_path / "classes.txt", b"cat\ndog\n")
    model = ["--model=fasterrcnn_mobilenet_v3_large_320_fpn", "--no-pretrained"]
    output = run("faster_rcnn", tmp_path, *model, "--size=40", "--epochs=4", "--lr=0.015")
    first, *_, last = figures("loss", output)
    assert last < 0.9 * first and len(figures("mAP", output)) == 4


def test_the_detr_example_learns_from_coco(shared, tmp_path, run):
    backbone = transformers.ResNetConfig(
        embedding_size=4, hidden_sizes=[8], depths=[1], out_features=["stage1"]
    )
    sizes = {"encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
    config = transformers.DetrConfig(backbone_config=backbone, d_model=16, num_queries=20, **sizes)
    transformers.DetrForObjectDetection(config).save_pretrained(tmp_path / "tiny")
    transformers.DetrImageProcessor().save_pretrained(tmp_path / "tiny")
    folders = [f"--model={tmp_path}/tiny", f"--output={tmp_path}/run"]
    small = ["--val-split=train", "--size=32", "--batch-size=8", "--epochs=2", "--lr=0.02"]
    output = run("detr", shared / "coco", *folders, *small)
    first, last = figures("'loss", output)
    assert last < 0.9 * first and len(figures("eval_loss", output)) == 2
    boxes = np.array([json.loads(box) for box in re.findall(r"\.jpg.*: .+ at (\[.*\])", output)])
    # The batch is at most 53 pixels wide, and the photos have several hundred.
    assert len(boxes) == 8 and (boxes[:, 2] > 100).all()


def test_the_clip_example_matches_colours_with_their_names(tmp_path, run):
    colours = ["red", "lime", "blue", "yellow", "cyan", "magenta", "white", "black"]
    for shard in range(4):
        members = [(f"{shard}-broken.jpg", b"<html>"), (f"{shard}-broken.txt", "a red wall")]
        for n, colour in enumerate(colours * 4):
            pixels = photo(40, 48, seed=n) // 4 + np.uint8(ImageColor.getrgb(colour)) // 2
            members += [(f"{shard}-{n}.jpg", encoded(pixels))]
            members += [(f"{shard}-{n}.txt", f"a {colour} wall")]
        write_tar(tmp_path / "tars" / f"{shard:05}.tar", members)
    words = {word: n for n, word in enumerate(["<pad>", "<end>", "a", "wall", *colours])}
    model = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "a"))
    model.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    model.post_processor = tokenizers.processors.TemplateProcessing(
        "$A <end>", None, [("<end>", 1)]
    )
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=model, pad_token="<pad>", eos_token="<end>", model_max_length=8
    ).save_pretrained(tmp_path / "tokenizer")
    small = ["--size=32", "--width=32", "--layers=1", "--batch-size=16", "--epochs=5", "--lr=0.002"]
    output = run("clip_from_tars", tmp_path / "tars", f"--tokenizer={tmp_path}/tokenizer", *small)
    first, *_, last = figures("loss", output)
    # Guessing gives log(16), or 2.8. Captions repeat within a batch, so about 1 is the best.
    assert last < 1.4 < first


def test_the_bucket_example_resumes_on_two_ranks(tmp_path):
    shapes = [(40, 40)] * 9 + [(30, 60)] * 7 + [(64, 36)] * 7
    for n, shape in enumerate(shapes):
        write(tmp_path / "data" / f"{n:02}.jpg", encoded(photo(*shape, seed=n)))
        write(tmp_path / "data" / f"{n:02}.txt", f"picture number {n}".encode())

    small = ["--size=32", "--batch-size=2", "--epochs=2", "--save-every=3"]
    command = [EXAMPLES / "text_to_image.py", tmp_path / "data", f"--output={tmp_path}", *small]

    def steps(output):
        """Each rank's steps in order: epoch, step, rank, samples, height, width and loss."""
        line = r"epoch (\d+), step (\d+), rank (\d): samples (.*) at (\d+)x(\d+), loss (.*)"
        return sorted([*map(json.loads, found)] for found in re.findall(line, output))

    unbroken = steps(torchrun(*command))
    for epoch in 1, 2:
        seen = itertools.chain(*(step[3] for step in unbroken if step[0] == epoch))
        assert sorted(seen) == list(range(len(shapes)))
    for *_, samples, height, width, _ in unbroken:
        assert {np.sign(shapes[n][0] - shapes[n][1]) for n in samples} == {np.sign(height - width)}
    assert [step[2] for step in unbroken] == [0, 1] * (len(unbroken) // 2)

    # These ranks get torchrun's variables, which saves the seconds that it takes to start.
    outputs = run_python(
        *command, f"--resume={tmp_path}/step-3.pt", ranks=2, TORCHELASTIC_RUN_ID="0"
    )
    resumed = steps("".join(outputs))
    assert resumed[0][:2] == [1, 4] and resumed == unbroken[6:]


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
