"""`make test-gpu`: the CUDA tests, scaling from 1 to 16 threads, and ResNet-50 training.

It draws its own images, and needs neither a network nor ../shared. With --device cpu it only checks
itself, at tiny sizes.
"""

import argparse
import importlib.util
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
NEEDED = ("feedline", "hypothesis", "pytest", "torch", "torchvision")


def require_machine(device: str) -> None:
    if missing := [name for name in NEEDED if not importlib.util.find_spec(name)]:
        sys.exit(
            f"{sys.executable} lacks {', '.join(missing)}. While there is a network, run: "
            'pip install ".[test-gpu]"'
        )
    import torch

    if device == "cuda" and not torch.cuda.is_available():
        sys.exit(
            f"FAILED: torch {torch.__version__} finds no GPU, so nothing was checked. This needs "
            "an NVIDIA GPU, its driver, and a build of torch for CUDA."
        )


def draw_photos(folder: Path, count: int) -> None:
    """Smooth colour with grain, of about the size of ImageNet's photos in pixels and in bytes."""
    import numpy as np
    from PIL import Image

    def draw(number: int) -> None:
        rng = np.random.default_rng(number)
        coarse = Image.fromarray(rng.integers(0, 256, (24, 32, 3), np.uint8))
        pixels = np.asarray(coarse.resize((500, 375) if number % 4 else (375, 500)))
        pixels = pixels + rng.integers(-20, 21, (*pixels.shape[:2], 1))
        (own := folder / f"class-{number % 8}").mkdir(parents=True, exist_ok=True)
        photo = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
        photo.save(own / f"{number}.jpg", quality=92, subsampling=0)

    with ThreadPoolExecutor() as threads:
        list(threads.map(draw, range(count)))


def outcome(title: str, seconds: int, arguments: list[object]) -> str:
    print(f"\n## {title}", flush=True)
    try:
        command = [sys.executable, *map(str, arguments)]
        code = subprocess.run(command, cwd=ROOT, timeout=seconds, check=False).returncode
    except subprocess.TimeoutExpired:
        return f"FAILED: it took more than {seconds} s"
    return f"FAILED with exit code {code}" if code else "passed"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    device = parser.parse_args().device
    require_machine(device)
    tests = ["-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/handover/test_cuda.py", "-k"]
    if device == "cuda":
        count, chosen, rounds = 1024, "not fake", 4
        threads = min(len(os.sched_getaffinity(0)), 16)
        training = f"--batch-size=128 --threads={threads} --warm-up=40 --steps=100 --rounds=2"
    else:
        count, chosen, rounds = 16, "fake and under_load", 1
        training = "--batch-size=2 --size=32 --threads=1 --warm-up=1 --steps=1 --rounds=1"
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["FEEDLINE_CACHE_DIR"] = f"{scratch}/cache"
        draw_photos(photos := Path(scratch, "photos"), count)
        # The limits, in seconds, add up to nine minutes.
        parts = {
            "Batches on the device against the CPU's": (200, [*tests, chosen]),
            "Scaling": (80, ["benchmarks/scaling.py", f"--cores={photos}", f"--rounds={rounds}"]),
            "Training": (
                260,
                ["benchmarks/gpu_training.py", photos, f"--device={device}", *training.split()],
            ),
        }
        outcomes = {title: outcome(title, *part) for title, part in parts.items()}
    print("", *(f"{title}: {result}" for title, result in outcomes.items()), sep="\n")
    if device == "cpu":
        print("No GPU was used, so this says nothing about CUDA.")
    sys.exit(set(outcomes.values()) != {"passed"})


if __name__ == "__main__":
    main()
