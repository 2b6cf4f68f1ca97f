"""The reports of `inspect` and `check`, as text for a terminal."""

from collections.abc import Iterator, Mapping
from typing import Any

from feedline.tools.inspection.objects import object_rows
from feedline.util.wording import counted, printable, some

Report = Mapping[str, Any]
_LISTED, _SHOWN = 20, 80


def inspection_text(report: Report) -> str:
    lines = [f"{report['path']}: format {report['format']}"]
    for split in report["splits"]:
        title = "All" if split["name"] is None else f"Split {split['name']}"
        lines += ["", f"{title}: {counted(split['samples'], 'sample')}"]
        rows = [
            ("found", split["found"]),
            ("fields", ", ".join([f"image ({split['image']})", *split["fields"]])),
            *(("note", note) for note in split["notes"]),
            *_label_rows(split),
            *_caption_rows(split["captions"]),
            *(object_rows(split["objects"]) if split["objects"] else ()),
            *_image_rows(split["images"], split["samples"]),
            ("python", f"data = {split['python']}"),
            *(("also opens", f"{own['python']}  # {own['found']}") for own in split["others"]),
        ]
        lines += [f"  {name:<10} {value}" for name, value in rows]
    return _printable([*lines, *_notes(report)])


def check_text(report: Report) -> str:
    lines = [f"{report['path']}: checked {counted(report['samples'], 'sample')}"]
    lines += ["", f"Bad samples: {len(report['bad']):,}"]
    lines += [f"  {sample['where']}: {sample['cause']}" for sample in report["bad"]]
    turned = [f"{s['where']}: orientation {s['orientation']}" for s in report["rotated"]]
    lines += _section("Rotated or mirrored by EXIF, which Decode turns upright", turned)
    for scope in ("across", "within"):
        groups = report[f"duplicates_{scope}_splits"]
        equal = [" = ".join(sample["where"] for sample in group[:_LISTED]) for group in groups]
        lines += _section(f"Groups of exact duplicates {scope} splits", equal)
    return _printable([*lines, *_notes(report)])


def _section(title: str, items: list[str]) -> list[str]:
    more = [f"and {len(items) - _LISTED:,} more; --json lists all"] * (len(items) > _LISTED)
    return ["", f"{title}: {len(items):,}", *(f"  {item}" for item in items[:_LISTED] + more)]


def _label_rows(split: Report) -> Iterator[tuple[str, str]]:
    if classes := split["classes"]:
        yield "classes", f"{len(classes):,}: {some(classes, 5)}"
    if split["objects"] and not split["labels"]:
        return
    labels = split["labels"] or {"kind": "none"}
    if split["labels"]:
        yield "taken from", split["labels_from"] or split["found"]
    if labels["kind"] == "numbers":
        shape = f"{labels['shape']} " if labels["shape"] else ""
        yield "labels", f"{shape}numbers, {_spread(labels['values'])}"
    elif counts := labels.get("counts"):
        low, high = counts[0]["label"], counts[-1]["label"]
        yield "labels", f"{labels['kind']}, {len(counts):,} in use, from {low} to {high}"
        yield "balance", f"samples a class: {_spread(labels['per_class'])}"
        if labels["per_class"]["min"] < labels["per_class"]["max"]:
            for title, pick in (("rarest", min), ("commonest", max)):
                entry = pick(counts, key=lambda entry: entry["samples"])
                yield title, f"{entry['name'] or entry['label']!r} with {entry['samples']:,}"
        if empty := labels["empty_classes"]:
            yield (
                "empty",
                f"{len(empty):,} class{'es' * (len(empty) > 1)} without a sample: {some(empty, 5)}",
            )
    elif labels["kind"] in ("none", "varying"):
        yield "labels", labels["kind"]
    if unlabelled := labels.get("unlabelled"):
        yield "no label", f"{counted(unlabelled, 'sample')} with a negative label"


def _caption_rows(captions: Report | None) -> Iterator[tuple[str, str]]:
    if captions and captions["examples"]:
        counts, lengths = _spread(captions["per_sample"]), _spread(captions["characters"])
        empty = f"; {captions['empty']:,} empty" * bool(captions["empty"])
        yield "captions", f"{captions['field']!r}, a sample: {counts}; characters: {lengths}{empty}"
        for caption in captions["examples"]:
            yield "", repr(caption if len(caption) <= _SHOWN else f"{caption[:_SHOWN]}...")


def _image_rows(images: Report, samples: int) -> Iterator[tuple[str, str]]:
    if not (examined := images["examined"]):
        return
    if examined < samples:
        yield "examined", f"{counted(examined, 'image')} at random; --samples 0 reads all"
    for name in ("width", "height", "bytes"):
        yield name, _spread(images[name])
    shares = (f"{name} {count / examined:.1%}" for name, count in images["encodings"].items())
    yield "encodings", ", ".join(shares)
    rest = "; Pillow decodes the rest" if images["fast_path_share"] < 1 else ""
    yield "fast path", f"{images['fast_path_share']:.1%}{rest}"


def _spread(spread: Mapping[str, float] | None) -> str:
    if spread is None:
        return "unknown"
    low, median, high = (f"{n:,}" if isinstance(n, int) else f"{n:.4g}" for n in spread.values())
    return low if low == high else f"{low} to {high}, median {median}"


def _notes(report: Report) -> list[str]:
    notes = [
        f"Split {name} cannot be opened: {why}" for name, why in report["failed_splits"].items()
    ]
    notes += [f"Warning: {message}" for message in report["warnings"]]
    return ["", *notes] if notes else []


def _printable(lines: list[str]) -> str:
    return "\n".join(map(printable, lines))
