"""Installs the peers, alternates them with feedline, and prints the table of docs/performance.md.

Every peer runs once. The two fastest then take turns with feedline, and their medians are
compared. Run it on an otherwise idle machine. The peers take about 9 GB; SPDL and FFCV also need
the system packages that ../shared/bench/peers-setup.sh lists.
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path

import platformdirs
from workloads import SHARED, peers

#: Each workload's name, and how many images make a timing of a few seconds for a fast peer.
WORKLOADS = {
    "W1": ("ImageNet training", 2500),
    "W2": ("ImageNet evaluation", 2500),
    "W3": ("Two SimCLR views", 640),
    "W4": ("CIFAR training", 100_000),
    "W5": ("PRESTO's pipeline", 2000),
    "DeiT": ("DeiT training", 768),
}
ENVIRONMENTS = {
    "torch": "torch",
    "webdataset": "torch",
    "tfdata": "tf",
    "dali": "dali",
    "ffcv": "ffcv",
}
FINALISTS = 2
VARIANTS = {
    "feedline": "",
    "feedline-index": ', `cache="index"`',
    "feedline-auto": ', `cache="auto"`',
    "feedline-256": ", stored at 256 px",
}
#: These two read pixels that were decoded and shrunk beforehand, so they meet only each other.
STORED, STORED_PEER = "feedline-256", "ffcv-raw"


def environment_of(peer: str) -> str:
    return next((name for start, name in ENVIRONMENTS.items() if peer.startswith(start)), "light")


def install(folder: Path) -> None:
    for name in dict.fromkeys([*ENVIRONMENTS.values(), "light"]):
        done = folder / name / "installed"
        if not done.exists():
            command = ["bash", SHARED / "bench/peers-setup.sh", folder, name]
            if subprocess.run(command, stdout=sys.stderr, check=False).returncode == 0:
                done.touch()


def run(loader: str, workload: str, images: int, args: argparse.Namespace) -> dict[str, float]:
    python = (
        sys.executable
        if loader.startswith("feedline")
        else args.peers / environment_of(loader) / "bin/python"
    )
    script = Path(__file__).with_name("workloads.py")
    options = [
        f"--threads={args.threads}",
        f"--images={images}",
        f"--cache={args.peers / 'packed'}",
    ]
    done = subprocess.run(
        [python, script, loader, workload, args.data, *options],
        capture_output=True,
        text=True,
        check=True,
    )
    result = json.loads(done.stdout.splitlines()[-1])
    busy = result["runs_other_cores_busy"][0]
    print(
        f"{workload} {loader}: {result['images_per_s']:,.0f}/s (other work: {busy} cores)",
        file=sys.stderr,
    )
    return result


def compare(workload: str, args: argparse.Namespace) -> tuple[str, str]:
    """The workload's rows of the table, and a line on the other peers."""
    title, images = WORKLOADS[workload]
    entrants = [name for name, peer in peers.PEERS.items() if workload in peer.workloads]
    ours = sorted(name for name in entrants if name.startswith("feedline"))
    speeds, failed = {}, []
    for name in entrants:
        if name not in ours and (not args.only or name in args.only):
            try:
                speeds[name] = run(name, workload, images // 2, args)["images_per_s"]
            except (subprocess.CalledProcessError, FileNotFoundError) as error:
                print(f"{name} failed: {getattr(error, 'stderr', None) or error}", file=sys.stderr)
                failed.append(f"{name} did not run")
    rivals = [name for name in speeds if name != STORED_PEER or workload == "W4"]
    if not rivals:
        sys.exit(f"no peer ran {workload}")
    finalists = sorted(rivals, key=speeds.__getitem__)[-FINALISTS:]
    runs: dict[str, list[dict[str, float]]] = {name: [] for name in ours + finalists}
    if STORED in ours and STORED_PEER in speeds:
        runs[STORED_PEER] = []
    else:
        runs.pop(STORED, None)
    for _ in range(args.rounds):
        for name, results in runs.items():
            faster = {STORED: 10, STORED_PEER: 3, "feedline-auto": 20}.get(
                name, 1 + 2 * (name in ours)
            )
            results.append(run(name, workload, images * faster, args))

    def median(name: str, key: str = "images_per_s") -> float:
        return statistics.median(result[key] for result in runs[name])

    def row(name: str) -> str:
        peer = STORED_PEER if name == STORED else best
        cells = [
            f"{workload} {title}{VARIANTS[name]}",
            f"{median(name):,.0f}",
            f"{peer} {median(peer):,.0f}",
            f"**{median(name) / median(peer):.2f}x**",
            f"{median(name, 'cpu_s_per_1000') * 1000:,.1f}",
            f"{median(name, 'peak_pss_mb'):.0f}",
            f"{median(name, 'first_batch_s'):.2f}",
        ]
        return f"| {' | '.join(cells)} |"

    speeds.update({name: median(name) for name in runs if name not in ours})
    best = max(finalists, key=median)
    ranked = sorted(speeds.items(), key=lambda item: -item[1])
    others = [f"{name} {speed:,.0f}" for name, speed in ranked if name != best] + failed
    return "\n".join(
        row(name) for name in ours if name in runs
    ), f"- {workload}: {', '.join(others)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=list(WORKLOADS), default=list(WORKLOADS))
    parser.add_argument("--only", nargs="+", choices=sorted(peers.PEERS), help="just these peers")
    parser.add_argument("--data", type=Path, default=SHARED / "data/imagenet500")
    parser.add_argument(
        "--peers", type=Path, default=platformdirs.user_cache_path("feedline-peers")
    )
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    install(args.peers)
    rows, others = zip(*(compare(workload, args) for workload in args.workloads), strict=True)
    print("| Workload | feedline | Fastest peer | Ratio | CPU µs an image | MB | First batch, s |")
    print("|---|--:|--:|--:|--:|--:|--:|", *rows, "", "The other peers:", "", *others, sep="\n")


if __name__ == "__main__":
    main()
