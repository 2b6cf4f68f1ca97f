"""A profile as one HTML page that needs nothing else."""

import html
import itertools
import math
from collections.abc import Sequence

from feedline.tools.profiling.results import Findings
from feedline.tools.profiling.text import glossary, label, scope, table, verdict
from feedline.util.sizes import shown
from feedline.util.wording import printable

_WIDTH, _HEIGHT = 960, 440
_LEFT, _RIGHT, _TOP, _BOTTOM = 80, 930, 20, 385
_LINE, _LETTER, _LONGEST_NAME = 15, 7.5, 28
#: Left, top, right and bottom.
Box = tuple[float, float, float, float]
_STAGES = {
    "read": "reading and unpacking",
    "native": "decoding and steps",
    "pillow": "Pillow",
    "python": "Python",
}
_ABOUT_THE_PLOT = (
    "Up and left is better. A bar spans the slowest and the fastest run. "
    "Stored sizes are those of the table, where ~ marks an estimate."
)
_STYLE = """
:root { color-scheme: light dark; --soft: #8882; --line: #8885; --best: #d9660b; --other: #3478c6 }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 1040px; margin: 2em auto; padding: 0 1em }
h1 { font-size: 1.5em; margin-bottom: 0 } h2 { font-size: 1.15em; margin: 1.8em 0 .2em }
p { margin: .4em 0; overflow-wrap: anywhere } .aside { opacity: .72; font-size: .92em }
pre, .note { background: var(--soft); padding: .7em 1em; border-radius: 4px }
pre { white-space: pre-wrap; overflow-wrap: anywhere; user-select: all; margin: .5em 0 }
.note { border-left: 4px solid var(--best) } .wide { overflow-x: auto }
table { border-collapse: collapse; width: 100%; font-size: .86em; white-space: nowrap }
th, td { padding: .3em .5em; text-align: right; border-bottom: 1px solid var(--line) }
tr > :nth-child(2) { text-align: left } tbody tr:first-child { font-weight: 600 }
dl { display: grid; grid-template-columns: fit-content(30%) 1fr; gap: 0 1em } dd { margin: 0 }
dt { font-weight: 600; overflow-wrap: anywhere }
svg { width: 100% } text { fill: currentColor; font-size: 13px } .axis { opacity: .72 }
.grid { stroke: var(--soft) } .leader { stroke: var(--line) } .range { stroke-width: 2 }
.best { fill: var(--best); stroke: var(--best) } .other { fill: var(--other); stroke: var(--other) }
.over { fill: Canvas; stroke: #888 }
.bars { display: grid; grid-template-columns: fit-content(40%) 1fr auto; gap: .25em .8em;
  align-items: center; font-size: .92em; overflow-wrap: anywhere }
.bars div { display: flex } .bars span:nth-child(3n) { text-align: right }
i { display: inline-block; height: 1em; width: 1em; vertical-align: -.12em }
.read { background: #3a9d7c } .native { background: var(--other) }
.pillow { background: #a267c9 } .python { background: #d6a419 }
"""


def page(findings: Findings) -> str:
    first = findings.results[0]
    sentence, code = verdict(findings)
    titles, *rows = table(findings)
    about = [first.data, first.pipeline, f"{scope(findings)} {first.started} {first.tag}"]
    legend = " &ensp; ".join(f'<i class="{kind}"></i> {name}' for kind, name in _STAGES.items())
    stages = [
        (label(findings, result), {kind: getattr(result, f"{kind}_us") for kind in _STAGES})
        for result in findings.results
    ]
    body = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>feedline profile</title><style>{_STYLE}</style></head><body>",
        "<h1>feedline profile</h1>",
        *(_tag("p", line, "aside") for line in about),
        _tag("h2", sentence),
        _tag("pre", code) if code else "",
        *(_tag("p", warning, "note") for warning in findings.warnings),
        "<h2>Throughput against storage</h2>",
        _tag("p", _ABOUT_THE_PLOT, "aside"),
        _plot(findings),
        '<h2>Ranking</h2><div class="wide"><table>',
        f"<thead>{_row('th', titles)}</thead><tbody>",
        *(_row("td", row) for row in rows),
        "</tbody></table></div>",
        '<dl class="aside">',
        *(_tag("dt", term) + _tag("dd", meaning) for term, meaning in glossary(findings).items()),
        "</dl>",
    ]
    if findings.steps:
        body += [
            "<h2>Time by step</h2>",
            _tag("p", "For one image, with each step on its own. A loader merges them.", "aside"),
            _bars([(name, {"native": time}) for name, time in findings.steps]),
        ]
    body += [
        "<h2>Time by stage</h2>",
        f'<p class="aside">For one image: {legend}</p>',
        _bars(stages),
    ]
    return "\n".join([*body, "</body></html>\n"])


def _tag(name: str, text: str, kind: str = "") -> str:
    attribute = f' class="{kind}"' if kind else ""
    return f"<{name}{attribute}>{_escaped(text)}</{name}>"


def _row(cell: str, texts: list[str]) -> str:
    return f"<tr>{''.join(_tag(cell, text) for text in texts)}</tr>"


def _escaped(text: str) -> str:
    return html.escape(printable(text))


def _plot(findings: Findings) -> str:
    """Throughput against storage. Each point has its rank, and each split's best also its name."""
    results = findings.results
    powers = [math.log10(max(result.stored_bytes, 1)) for result in results]
    least, most = min(powers) - 0.2, max(powers) + 0.35
    speeds = _round_steps(max(result.images_per_s_max for result in results) * 1.03)

    def x_of(power: float) -> float:
        return round(_LEFT + (power - least) / (most - least) * (_RIGHT - _LEFT), 1)

    def y_of(speed: float) -> float:
        return round(_BOTTOM - speed / speeds[-1] * (_BOTTOM - _TOP), 1)

    parts = []
    for speed in speeds:
        parts.append(_line("grid", _LEFT, y_of(speed), _RIGHT, y_of(speed)))
        parts.append(_text("axis", _LEFT - 8, y_of(speed) + 4, f"{speed:,g}", "end"))
    for power, digit in itertools.product(range(25), (1, 2, 5) if most - least < 3.5 else (1,)):
        if least <= (tick := power + math.log10(digit)) <= most:
            parts.append(_line("grid", x_of(tick), _TOP, x_of(tick), _BOTTOM))
            parts.append(
                _text("axis", x_of(tick), _BOTTOM + 18, shown(digit * 10**power), "middle")
            )
    parts.append(_text("axis", (_LEFT + _RIGHT) / 2, _HEIGHT - 10, "stored (log scale)", "middle"))
    parts.append(f'<g transform="rotate(-90)">{_text("axis", -200, 14, "images/s", "middle")}</g>')

    points = [(x_of(p), y_of(r.images_per_s)) for p, r in zip(powers, results, strict=True)]
    taken: list[Box] = [(x - 6, y - 6, x + 6, y + 6) for x, y in points]
    named, marks = set(), []
    for rank, (result, (x, y)) in enumerate(zip(results, points, strict=True), 1):
        kind = "over" if not findings.ranking.fits(result) else "best" if rank == 1 else "other"
        name = (
            result.name[: _LONGEST_NAME - 1] + "…" if result.name[_LONGEST_NAME:] else result.name
        )
        caption = f"#{rank}" + f" {name}" * (result.name not in named)
        named.add(result.name)
        if box := _free_place(x, y, len(printable(caption)) * _LETTER, taken):
            taken.append(box)
            edge, anchor = (box[0], "start") if box[0] > x else (box[2], "end")
            parts.append(_line("leader", x, y, edge, box[3] - _LINE / 2))
            parts.append(_text("caption", edge, box[3] - 3, caption, anchor))
        tip = f"#{rank} {label(findings, result)}: {result.images_per_s:,.0f} images/s"
        marks.append(
            f'<g class="{kind}"><title>{_escaped(tip)}, {shown(result.stored_bytes)}</title>'
            + _line("range", x, y_of(result.images_per_s_min), x, y_of(result.images_per_s_max))
            + f'<circle cx="{x}" cy="{y}" r="5.5"/></g>'
        )
    return (
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" '
        f'aria-label="Throughput against storage">{"".join([*parts, *reversed(marks)])}</svg>'
    )


def _bars(rows: Sequence[tuple[str, dict[str, float]]]) -> str:
    """A bar for each name, of microseconds in parts. A part's key is its class in the style."""
    longest = max(sum(parts.values()) for _, parts in rows) or 1
    drawn = [
        f"<span>{_escaped(name)}</span><div>"
        + "".join(
            f'<i class="{kind}" title="{time:,.0f} µs" style="width:{time / longest:.2%}"></i>'
            for kind, time in parts.items()
        )
        + f"</div><span>{sum(parts.values()):,.0f} µs</span>"
        for name, parts in rows
    ]
    return f'<div class="bars">{"".join(drawn)}</div>'


def _round_steps(most: float) -> list[float]:
    """From 0 to at least `most`, in up to six steps."""
    most = max(most, 1)
    unit = 10.0 ** math.floor(math.log10(most / 6))
    step = next(unit * digit for digit in (1, 2, 5, 10) if unit * digit >= most / 6)
    return [step * count for count in range(math.ceil(most / step) + 1)]


def _free_place(x: float, y: float, width: float, taken: list[Box]) -> Box | None:
    """The nearest place beside a point where a caption covers nothing."""
    for lines, left in itertools.product((0, -1, 1, -2, 2, -3, 3), (x + 12, x - 12 - width)):
        top = y + (lines - 0.5) * _LINE
        right, bottom = left + width, top + _LINE
        inside = left >= _LEFT and right <= _WIDTH and top >= 0 and bottom <= _BOTTOM
        if inside and all(
            right <= box[0] or left >= box[2] or bottom <= box[1] or top >= box[3] for box in taken
        ):
            return left, top, right, bottom
    return None


def _line(kind: str, x1: float, y1: float, x2: float, y2: float) -> str:
    return f'<line class="{kind}" x1="{x1:g}" y1="{y1:g}" x2="{x2:g}" y2="{y2:g}"/>'


def _text(kind: str, x: float, y: float, words: str, anchor: str) -> str:
    return (
        f'<text class="{kind}" x="{x:g}" y="{y:g}" text-anchor="{anchor}">{_escaped(words)}</text>'
    )
