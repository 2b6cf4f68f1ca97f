"""Installs the peers, lets them take turns with feedline, and prints the table of the results.

Run it on an otherwise idle machine. The peers take about 9 GB; SPDL and FFCV also need the system
packages that ../shared/bench/peers-setup.sh lists. The results are also saved as JSON, from which
plot.py draws the plot of docs/reference/performance.md.
"""

import argparse
import contextlib
import functools
import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import platformdirs
from cases import CASES, Case
from kinds import folder_of
from results import RESULTS, table
from turns import Contestant, take_turns
from workloads import SHARED, peers

ENVIRONMENTS = {
    "torch": "torch",
    "webdataset": "torch",
    "tfdata": "tf",
    "dali": "dali",
    "ffcv": "ffcv",
}
#: What an environment gets beyond the packages of peers-setup.sh.
ADDITIONS = {"torch": ["torchcodec==1.0.0"]}
ROUNDS = 3


@functools.cache
def python_for(loader: str, folder: Path) -> Path:
    """A peer's environment is installed on first use."""
    if loader.startswith("feedline"):
        return Path(sys.executable)
    name = next((name for start, name in ENVIRONMENTS.items() if loader.startswith(start)), "light")
    python = folder / name / "bin/python"
    if not (done := folder / name / "installed").exists():
        command = ["bash", SHARED / "bench/peers-setup.sh", folder, name]
        if subprocess.run(command, stdout=sys.stderr, check=False).returncode == 0:
            done.touch()
    for package in ADDITIONS.get(name, ()):
        subprocess.run([python, "-m", "pip", "install", "--quiet", package], check=False)
    return python


def measure(case: Case, args: argparse.Namespace) -> dict[str, Any]:
    cache = args.peers / "packed"
    data = folder_of(case.kind, args.data, cache) if case.kind else args.data
    script = Path(__file__).with_name("workloads.py")
    options = [f"--threads={args.threads}", f"--batch={case.batch}", f"--cache={cache}"]
    rivals = [name for name in case.peers(args.all) if not args.only or name in args.only]
    contestants, loaders, failed = {}, {}, []

    @contextlib.contextmanager
    def attempt(name: str) -> Iterator[None]:
        try:
            yield
        except (ChildProcessError, FileNotFoundError) as error:
            print(f"{name} failed: {error}", file=sys.stderr)
            failed.append(name)

    with contextlib.ExitStack() as cleanup:
        for name in [*case.ours, *rivals]:
            command = [python_for(name, args.peers), script, name, case.workload, data, *options]
            with attempt(name):
                contestants[name] = Contestant(command, cleanup)
        busy = take_turns(contestants.values(), args.seconds * case.patience)
        for name, contestant in contestants.items():
            with attempt(name):
                loaders[name] = contestant.finish(ROUNDS)
    print(f"{case.title} (other work: {busy:.2f} cores)", file=sys.stderr)
    for name, facts in loaders.items():
        print(f"  {name}: {facts['images_per_s']}", file=sys.stderr)
    return {
        "title": case.title,
        "ours": {
            case.title + variant: loaders.pop(name)
            for name, variant in case.ours.items()
            if name in loaders
        },
        "peers": loaders,
        "failed": failed,
        "other_cores_busy": round(busy, 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--cases", nargs="+", choices=list(CASES), help="measure just these, and keep the others"
    )
    parser.add_argument("--all", action="store_true", help="also the peers that are never fastest")
    parser.add_argument("--only", nargs="+", choices=sorted(peers.PEERS), help="just these peers")
    parser.add_argument("--data", type=Path, default=SHARED / "data/imagenet500")
    parser.add_argument(
        "--peers", type=Path, default=platformdirs.user_cache_path("feedline-peers")
    )
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=3, help="of turns for each loader")
    parser.add_argument("--results", type=Path, default=RESULTS)
    args = parser.parse_args()
    results = json.loads(args.results.read_text()) if args.cases and args.results.exists() else {}
    args.results.parent.mkdir(parents=True, exist_ok=True)
    for name in args.cases or CASES:
        results[name] = measure(CASES[name], args)
        results = {key: results[key] for key in CASES if key in results}
        args.results.write_text(json.dumps(results, indent=1) + "\n")
    print(table(results))


if __name__ == "__main__":
    main()
