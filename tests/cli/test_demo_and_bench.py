import json
import subprocess
import sys

import pytest
from pictures import jpegs
from PIL import Image


def feedline(*arguments, cwd=None):
    command = [sys.executable, "-m", "feedline", *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, cwd=cwd, timeout=100, check=False
    )


@pytest.fixture
def folder(tmp_path):
    for number, file in enumerate(jpegs(5)):
        (tmp_path / f"{number}.jpg").write_bytes(file)
    return tmp_path


def test_demo_prints_a_speed_and_writes_a_sheet(tmp_path):
    done = feedline("demo", "--seconds", 0.1, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert "images/s" in done.stdout
    assert len(Image.open(tmp_path / "feedline-demo.png").getcolors(1 << 24)) > 1000


def test_bench_runs_a_pipeline_from_a_file(folder):
    (folder / "mine.py").write_text("import feedline as fl\nsmall = fl.recipes.imagenet(size=8)\n")
    done = feedline(
        "bench", folder, "--pipeline", f"{folder}/mine.py:small", "--seconds", 0.1, "--json"
    )
    result = json.loads(done.stdout)
    assert result["images"] / result["images_per_s"] >= 0.099
    assert result["cpu_us_per_image"] > 0
    assert result["peak_memory_mb"] > 10


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["nowhere"], "nowhere"),
        ([".", "--pipeline", "imagenet"], "imagenet-train"),
        ([".", "--batch-size", 0], "--batch-size"),
    ],
)
def test_a_mistake_gets_one_message(folder, arguments, cause):
    done = feedline("bench", *arguments, cwd=folder)
    assert done.returncode == 1
    assert cause in done.stderr
    assert "Traceback" not in done.stderr
