"""What `feedline prepare` says of a finished store."""

from pathlib import Path
from typing import Any

from feedline.sources.stored.manifest import read_manifest, spec_from_json


def store_report(folder: Path) -> dict[str, Any]:
    manifest = read_manifest(folder.expanduser())
    job = manifest["job"]
    pipeline = f"pipeline.split({len(job['steps'])})[1]" if job["steps"] else "pipeline"
    if job["steps"] and job["lossy"]:
        pipeline = f"fl.Pipeline(fl.Decode(), {pipeline})"
    return {
        "path": str(folder),
        "samples": manifest["samples"],
        "bytes": sum(manifest["shard_bytes"]),
        "image": str(spec_from_json(manifest["spec"])),
        **{key: job[key] for key in ("shards", "steps", "compression", "lossy")},
        "description": manifest["description"],
        "skipped": manifest["skipped"],
        "python": f"fl.Loader(fl.open({str(folder)!r}), {pipeline}, batch_size=...)",
    }


def store_text(report: dict[str, Any]) -> str:
    skipped = f" ({len(report['skipped']):,} bad ones left out)" if report["skipped"] else ""
    return (
        f"{report['path']}: {report['samples']:,} samples{skipped}, {report['bytes'] / 1e6:,.1f} MB"
        f" in {report['shards']:,} shard{'s' * (report['shards'] > 1)}\n"
        f"  images  {report['image']}; {report['description']}\n"
        f"  python  {report['python']}"
    )
