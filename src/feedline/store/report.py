"""What `feedline prepare` says of a finished store."""

from typing import Any

from feedline.formats.store.manifest import read_manifest, spec_from_json
from feedline.io.remote.credentials import scheme_of
from feedline.io.urls.typed import StorageOptions, options_for, place, shown
from feedline.util.wording import counted


def store_report(to: str, storage_options: StorageOptions | None) -> dict[str, Any]:
    options = options_for(to, storage_options, to)
    manifest, folder = read_manifest(place(to, options)), shown(to)
    more = ", storage_options=..." if options and scheme_of(to) else ""
    job = manifest["job"]
    pipeline = f"pipeline.split({len(job['steps'])})[1]" if job["steps"] else "pipeline"
    if job["steps"] and job["lossy"]:
        pipeline = f"fl.Pipeline(fl.Decode(), {pipeline})"
    return {
        "path": folder,
        "samples": manifest["samples"],
        "bytes": sum(manifest["shard_bytes"]),
        "image": str(spec_from_json(manifest["spec"])),
        **{key: job[key] for key in ("shards", "steps", "compression", "lossy")},
        "description": manifest["description"],
        "skipped": manifest["skipped"],
        "python": f"fl.Loader(fl.open({folder!r}{more}), {pipeline}, batch_size=...)",
    }


def store_text(report: dict[str, Any]) -> str:
    skipped = f" ({len(report['skipped']):,} bad ones left out)" if report["skipped"] else ""
    return (
        f"{report['path']}: {counted(report['samples'], 'sample')}{skipped}, "
        f"{report['bytes'] / 1e6:,.1f} MB"
        f" in {counted(report['shards'], 'shard')}\n"
        f"  images  {report['image']}; {report['description']}\n"
        f"  python  {report['python']}"
    )
