"""What compare.py measures."""

from typing import NamedTuple

from workloads import peers


class Case(NamedTuple):
    title: str
    workload: str
    #: feedline's loaders, each with what its row adds to the title.
    ours: dict[str, str]
    #: The peers that have come first or close to it, and the fastest form of torchvision.
    rivals: str
    #: From kinds.py. Without one the photos are untouched.
    kind: str | None = None
    batch: int = 64
    #: Lengthens the turns where images come so seldom that one more would change a round's speed.
    patience: int = 1
    #: Whether `--all` adds the workload's other peers.
    open_to_all: bool = False

    def peers(self, everyone: bool) -> list[str]:
        others = [
            name
            for name, peer in peers.PEERS.items()
            if self.workload in peer.workloads
            and not any(part in name for part in ("feedline", "-files", "-png"))
            # It shrinks the photos beforehand, so it meets only a store that does the same.
            and (name != "ffcv-raw" or self.workload == "W4")
        ]
        return [*dict.fromkeys(self.rivals.split() + others * (everyone and self.open_to_all))]


PLAIN = {"feedline": ""}
JPEG_PEERS = "torchvision-pil torchvision-tensor torchcodec simplejpeg"
ANY_FORMAT_PEERS = "torchvision-pil torchvision-png torchcodec opencv"
FASTEST_ON_PHOTOS = "simplejpeg grain tfdata torchvision-tensor torchcodec"

CASES = {
    "W1": Case(
        "W1 ImageNet training",
        "W1",
        PLAIN | {"feedline-index": ', `cache="index"`'},
        FASTEST_ON_PHOTOS,
        open_to_all=True,
    ),
    "W1-stored": Case("W1, stored at 256 px", "W1", {"feedline-256": ""}, "ffcv-raw"),
    "W2": Case("W2 ImageNet evaluation", "W2", PLAIN, FASTEST_ON_PHOTOS, open_to_all=True),
    "W3": Case("W3 Two SimCLR views", "W3", PLAIN, "tfdata torchvision-pil", open_to_all=True),
    "W4": Case(
        "W4 CIFAR training",
        "W4",
        PLAIN,
        "torch-batched ffcv-raw dali torchvision-tensor",
        batch=128,
        open_to_all=True,
    ),
    "W5": Case(
        "W5 PRESTO's pipeline",
        "W5",
        {"feedline-auto": ', `cache="auto"`'},
        "tfdata",
        open_to_all=True,
    ),
    "DeiT": Case("DeiT training", "DeiT", PLAIN, "torchvision-deit torchvision-deit-tensor"),
}
for kind, title, rivals, batch, patience in [
    ("web", "4:2:0 web JPEGs", JPEG_PEERS, 64, 1),
    # A peer would take seconds for a batch of 64, and several times that to warm up.
    ("camera", "12-megapixel JPEGs", JPEG_PEERS, 2, 2),
    ("progressive", "progressive JPEGs", JPEG_PEERS, 32, 1),
    ("png", "PNGs", ANY_FORMAT_PEERS, 16, 1),
]:
    for workload in ("W1", "W2"):
        ours = PLAIN | ({"feedline-draft": ", `draft=True`"} if kind == "camera" else {})
        CASES[f"{workload}-{kind}"] = Case(
            f"{workload}, {title}", workload, ours, rivals, kind, batch, patience
        )
for kind, title in [("webp", "WebPs"), ("mix", "a mix of web formats")]:
    CASES[f"W1-{kind}"] = Case(f"W1, {title}", "W1", PLAIN, ANY_FORMAT_PEERS, kind, 16)
CASES["W4-png"] = Case(
    "W4, 32 px PNGs",
    "W4",
    {"feedline-files": "", "feedline-files-memory": ', `cache="memory"`'},
    "torchvision-files-pil torchvision-files-tensor",
    "tiny",
    batch=128,
)
for name, milliseconds in [("W1-python-short", 2.5), ("W1-python", 7)]:
    CASES[name] = Case(
        f"W1 with a pixel loop of {milliseconds} ms in Python",
        f"Python-{milliseconds}",
        {"feedline-processes": ', `executor="processes"`'},
        "torchvision-python",
        batch=16,
        patience=2,
    )
