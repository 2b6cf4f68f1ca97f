"""W1's CPU time on one thread by stage, each beside a floor. Needs Linux, `perf` and `cc`.

`perf` samples the usual build, and each function's name tells its stage. A floor is either the
same bytes moved in the plainest way in this run, or the operations that the method cannot do
without, at the most that a core does in a cycle.
"""

import collections
import ctypes
import io
import os
import re
import subprocess
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
from PIL import Image
from workloads import SHARED, peers

import feedline as fl

DATA = SHARED / "data/imagenet500"
BATCH, BATCHES, SIDE, HERTZ = 64, 80, 224, 4000
INSTRUCTIONS_A_CYCLE, PRODUCTS_A_CYCLE = 4, 32  # The latter in two vectors of 16 bits.
#: The first pattern that fits a library and function names its stage.
STAGES = {
    "Headers": r"jpeg::.*(parse_header|Parser|probe|orientation)",
    "Unstuffing": r"copy_to_marker|Bitstream::(load|append)",
    "Huffman tables": r"::prepare|Builder|lay_out|Codes?::assign",
    "Finding the crop's blocks": r"Skipper::|Locator::|dc_slowly",
    "Huffman decoding": r"jpeg::Reader::|Decoder::",
    "Inverse DCT": r"jpeg::(transform|spread_steps)",
    "Colour": r"to_rgb|upsample|WindowBuffer::",
    "Vertical resize, and writing": r"Writer|Pass::|RowResizer",
    "Horizontal resize": r"across|Taps::|split_weights|Resample|reach",
    "Reading, and the operating system's other work": r"^\[kernel|records::",
    "Pillow, for unusual files": r"^(libjpeg|_imaging)",
    "Random parameters, and Python's other work": r"^(libpython|python|_multiarray)",
    "The rest": "",
}
# Each product waits three cycles for the one before, on Intel's cores and on AMD's.
CHAIN = "long chain(unsigned long x, long n) { while (n--) x *= x; return x; }"


def sampled_microseconds(folder: Path) -> dict[str, float]:
    output, control, answer = (folder / name for name in ("perf.data", "control", "answer"))
    os.mkfifo(control)
    os.mkfifo(answer)
    record = f"perf record -q -e cpu-clock -F {HERTZ} -D -1 -p {os.getpid()}".split()
    loader = fl.Loader(
        fl.open(DATA), fl.recipes.imagenet(), batch_size=BATCH, threads=1, shuffle=True,
        last="drop", epochs=None,
    )  # fmt: skip
    with loader:
        batches = iter(loader)
        for _ in range(8):
            next(batches)
        perf = subprocess.Popen([*record, "-o", output, f"--control=fifo:{control},{answer}"])
        with perf, control.open("r+b", 0) as orders, answer.open("rb", 0) as answers:
            orders.write(b"enable\n")
            answers.read(4)
            for _ in range(4):  # These were made while perf started.
                next(batches)
            started = time.process_time()
            for _ in range(BATCHES):
                next(batches)
            seconds = time.process_time() - started
            orders.write(b"stop\n")
    report = ["perf", "report", "-i", output, "--stdio", "-q", "-F", "sample,dso,sym"]
    samples: collections.Counter[str] = collections.Counter()
    for line in filter(None, subprocess.check_output(report, text=True).splitlines()):
        count, place = line.split(maxsplit=1)
        samples[next(name for name in STAGES if re.search(STAGES[name], place))] += int(count)
    each = seconds / (BATCH * BATCHES) / samples.total() * 1e6
    return {name: samples[name] * each for name in STAGES}


def least(function) -> float:
    return min(timeit.repeat(function, number=1, repeat=7)) * 1e6


def cycles_a_microsecond(folder: Path) -> float:
    compile_ = ["cc", "-O2", "-shared", "-x", "c", "-", "-o", folder / "chain.so"]
    subprocess.run(compile_, input=CHAIN, text=True, check=True)
    chain, count = ctypes.CDLL(str(folder / "chain.so")).chain, 5_000_000
    return 3 * count / least(lambda: chain(ctypes.c_long(3), ctypes.c_long(count)))


def work_in_a_crop(file: bytes) -> dict[str, float]:
    """For one random crop, supposing that the bits are spread evenly over the image."""
    stream = io.BytesIO(file)
    image = Image.open(stream)  # This stops at the coded data.
    top, _, height, width = peers.crop_box("W1", image.height, image.width)
    header, blocks = stream.tell(), [across * down for _, across, down, _ in image.layer]
    return {
        "header": header,
        "coded": len(file) - header,
        "bits passed": 8 * (len(file) - header) * (top + height) / image.height,
        "bits read": 8 * (len(file) - header) * height * width / (image.height * image.width),
        "pixels": height * width,
        "samples": height * width * sum(blocks) / blocks[0],
        "taps across": len(blocks) * height * 2 * max(width, SIDE),
    }


def floors(paths: list[Path], clock: float) -> dict[str, tuple[float, str]]:
    crops = [work_in_a_crop(file) for file in map(Path.read_bytes, paths) for _ in range(10)]
    mean = {name: np.mean([crop[name] for crop in crops]) for name in crops[0]}
    room = np.zeros(max(path.stat().st_size for path in paths), np.uint8)

    def read_all() -> None:
        for path in paths:
            with open(path, "rb", buffering=0) as file:
                file.readinto(room)

    source, target = np.ones((2, 128 << 10), np.uint8)
    copy = least(lambda: [np.copyto(target, source) for _ in range(100)]) / (100 * source.size)
    batches = np.ones((3 * BATCH, SIDE, SIDE, 3), np.float32)
    write = least(lambda: ctypes.memset(batches.ctypes.data, 0, batches.nbytes)) / len(batches)
    instruction, product = 1 / (clock * INSTRUCTIONS_A_CYCLE), 1 / (clock * PRODUCTS_A_CYCLE)
    return {
        "Headers": (mean["header"] * copy, "Copying the headers within the cache"),
        "Unstuffing": (mean["coded"] * copy, "Copying the coded bytes within the cache"),
        "Huffman tables": ((123 << 10) * copy, "Copying their 123 KB within the cache"),
        "Finding the crop's blocks": (
            mean["bits passed"] / 13 * 7 * instruction,
            "7 instructions for each 13 bits up to the crop's last row",
        ),
        "Huffman decoding": (
            mean["bits read"] / 12 * 13 * instruction,
            "13 instructions for each 12 bits of the crop",
        ),
        "Inverse DCT": (mean["samples"] * 12 * product, "12 products a sample"),
        "Colour": (3 * mean["pixels"] * copy, "Copying the crop within the cache"),
        "Horizontal resize": (mean["taps across"] * product, "A product for each tap"),
        "Vertical resize, and writing": (write, "`memset` of the output in reused batches"),
        "Reading, and the operating system's other work": (
            least(read_all) / len(paths),
            "Reading each file into one buffer",
        ),
    }


def main() -> None:
    paths = sorted(DATA.glob("*/*"))
    with tempfile.TemporaryDirectory() as folder:
        spent, clock = sampled_microseconds(Path(folder)), cycles_a_microsecond(Path(folder))
    bounds = floors(paths, clock)
    print("| Stage | µs an image | Floor | The floor's method |\n|---|--:|--:|---|")
    for name in sorted(spent, key=spent.__getitem__, reverse=True):
        floor = f"{bounds[name][0]:.1f} | {bounds[name][1]}" if name in bounds else "|"
        print(f"| {name} | {spent[name]:.0f} | {floor} |")
    print(f"| All | {sum(spent.values()):.0f} | {sum(f for f, _ in bounds.values()):.0f} | |")

    started = time.process_time()
    for path in paths:
        Image.open(path).load()
    whole = (time.process_time() - started) / len(paths) * 1e6
    print(
        f"\nFloors count {INSTRUCTIONS_A_CYCLE} instructions or {PRODUCTS_A_CYCLE} products a "
        f"cycle at the measured {clock / 1000:.1f} GHz. Pillow's libjpeg-turbo took {whole:,.0f} "
        "µs to decode a whole file."
    )


if __name__ == "__main__":
    main()
