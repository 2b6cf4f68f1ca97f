"""A profile in words and as a table, for the terminal and for the page."""

from collections.abc import Callable

from feedline.cache.choose import CONCATENATED, INDEXED, ONLINE
from feedline.tools.profiling.results import Findings, Result
from feedline.util.sizes import shown
from feedline.util.wording import printable

Column = Callable[[Result], str]


def duration(seconds: float) -> str:
    for unit, length in ("d", 86400), ("h", 3600), ("min", 60), ("s", 0.5):
        if seconds >= 2 * length:
            return f"{seconds / max(length, 1):,.1f} {unit}"
    return f"{seconds * 1000:.0f} ms"


_SETTINGS: dict[str, Column] = {
    "sample": lambda r: f"{r.samples:,}",
    "threads": lambda r: str(r.threads),
    "shards": lambda r: str(r.shards or "-"),
    "compression": lambda r: r.compression,
    "reading": lambda r: r.reading,
}


_TERMS = {
    "strategy": "Which steps run once, with their result stored, and not in every epoch",
    "sample": "How many of the dataset's samples were measured",
    "threads": "The loader's threads",
    "shards": "The number of files in the store; - means the loader's cache",
    "compression": "How the store is compressed",
    "reading": "From the disk (cold), the system's page cache (warm) or this process (memory)",
    "images/s": "Images delivered a second, as the mean of the runs",
    "spread": "The standard deviation of images/s over the runs",
    "speed": f"Images/s relative to {ONLINE}",
    "stored": "The size of the data that each epoch reads",
    "size": "Stored, relative to the source",
    "offline": "The time spent once, before or in the first epoch, to store the result",
    "epoch": "The time to load one epoch, without training",
    "CPU µs": "CPU time for one image, summed over all threads",
    "memory": "The process's peak memory while measuring",
    "from disk": "What an epoch reads from the disk, and not from the page cache",
    "total": "Offline time plus all epochs",
    "score": "The weighted sum of offline time, storage and speed; higher is better",
}
_STRATEGIES = {
    ONLINE: "Stores nothing: every step runs in every epoch",
    CONCATENATED: "Stores the files' bytes, packed together",
    INDEXED: "Stores an index into each JPEG, so that a crop decodes less of it",
}
#: Columns that are scaled from the measured samples to the whole dataset.
_SCALED = ("stored", "size", "offline", "epoch", "from disk", "total")
_ESTIMATE = "~"


def _is_estimate(title: str, result: Result) -> bool:
    # Epoch and total are never timed: they follow from images/s.
    is_scaled = title in _SCALED and result.samples != result.dataset_samples
    return is_scaled or title in ("epoch", "total")


def glossary(findings: Findings) -> dict[str, str]:
    """What each column, strategy and mark in the table means."""
    terms = {_ESTIMATE: "An estimate for the whole dataset, computed from the measured samples"}
    terms |= {title: _TERMS[title] for title in table(findings)[0][1:]}
    for result in findings.results:
        other = f"Stores the result of the steps up to number {result.after}"
        terms[result.name] = _STRATEGIES.get(result.name, other)
    return terms


def varied(findings: Findings) -> dict[str, Column]:
    """The settings in which the results differ."""
    return {
        title: column
        for title, column in _SETTINGS.items()
        if len({column(result) for result in findings.results}) > 1
    }


def label(findings: Findings, result: Result) -> str:
    """A result's name, and the settings that tell it from the others."""
    settings = {title: column(result) for title, column in varied(findings).items()}
    parts = [
        value if title in ("compression", "reading") else f"{title} {value}"
        for title, value in settings.items()
        if value not in ("-", "none")
    ]
    return ", ".join([result.name, *parts])


def table(findings: Findings) -> list[list[str]]:
    """The titles, and then a row for each result."""
    ranking, results = findings.ranking, findings.results
    columns: dict[str, Column] = {
        "strategy": lambda r: r.name + " (over budget)" * (not ranking.fits(r)),
        **varied(findings),
        "images/s": lambda r: (
            f"{r.images_per_s:,.0f}" if r.images_per_s > 10 else f"{r.images_per_s:.2f}"
        ),
        "spread": lambda r: f"±{r.images_per_s_std / r.images_per_s:.0%}" if r.runs > 1 else "-",
        "speed": lambda r: f"{ratio:.2f}x" if (ratio := findings.speedup(r)) else "-",
        "stored": lambda r: shown(r.stored_bytes),
        "size": lambda r: f"{r.relative_size:.2f}x",
        "offline": lambda r: duration(r.offline_seconds) if r.offline_seconds else "-",
        "epoch": lambda r: duration(r.epoch_seconds),
        "CPU µs": lambda r: f"{r.cpu_us_per_image:,.0f}",
        "memory": lambda r: shown(r.peak_memory_bytes),
    }
    if any(result.reading == "cold" for result in results):
        columns["from disk"] = lambda r: shown(r.disk_read_bytes)
    if epochs := ranking.epochs:
        columns["total"] = lambda r: duration(r.total_seconds(epochs))
    if ranking.weights:
        scores = dict(zip(results, ranking.scores(results), strict=True))
        columns["score"] = lambda r: f"{scores[r]:.2f}"

    def cell(title: str, result: Result) -> str:
        value = columns[title](result)
        return _ESTIMATE * (value != "-" and _is_estimate(title, result)) + value

    return [["#", *columns]] + [
        [str(rank), *(cell(title, result) for title in columns)]
        for rank, result in enumerate(results, 1)
    ]


def scope(findings: Findings) -> str:
    first, differing = findings.results[0], varied(findings)
    same = [
        f"{title} {column(first)}"
        for title, column in _SETTINGS.items()
        if title not in differing and column(first) not in ("-", "none")
    ]
    source = _ESTIMATE * _is_estimate("stored", first) + shown(first.source_bytes)
    return (
        f"Sizes and times are for {first.dataset_samples:,} samples ({source}). "
        f"Measured with {', '.join([f'runs {first.runs}', *same])}."
    )


def verdict(findings: Findings) -> tuple[str, str]:
    """A sentence, and the line of code that applies the winner."""
    first = findings.results[0]
    if not findings.ranking.fits(first):
        return "No strategy fits the budget.", ""
    sentence = f"{label(findings, first)} is the winner: {findings.ranking}."
    by_speed = not (findings.ranking.weights or findings.ranking.epochs)
    for second in filter(findings.ranking.fits, findings.results[1:2]) if by_speed else ():
        if second.images_per_s_max >= first.images_per_s_min:
            sentence += f" Its lead over {label(findings, second)} is within the runs' spread."
    return sentence, first.code


def text(findings: Findings) -> str:
    rows = [[printable(cell) for cell in row] for row in table(findings)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [findings.results[0].data, scope(findings), ""]
    for row in rows:
        cells = [cell.rjust(width) for cell, width in zip(row, widths, strict=True)]
        lines.append("  ".join([cells[0], row[1].ljust(widths[1]), *cells[2:]]))
    terms = {printable(term): meaning for term, meaning in glossary(findings).items()}
    width = max(map(len, terms))
    lines += ["", *(f"  {term:<{width}}  {meaning}" for term, meaning in terms.items())]
    if findings.steps:
        times = ", ".join(f"{name} {time:,.0f}" for name, time in findings.steps)
        lines += ["", f"µs for one image, with each step run on its own: {times}"]
    sentence, code = verdict(findings)
    lines += ["", sentence, f"  {code}", *(f"Note: {note}" for note in findings.warnings)]
    return "\n".join(map(printable, lines))
