"""The page's charts, as inline SVG and HTML."""

import html
import itertools
import math
from collections.abc import Sequence

from feedline.tools.profiling.findings import Findings
from feedline.tools.profiling.text import label
from feedline.util.sizes import shown
from feedline.util.wording import printable

_WIDTH, _HEIGHT = 960, 440
_LEFT, _RIGHT, _TOP, _BOTTOM = 80, 930, 20, 385
_LINE, _LETTER, _LONGEST_NAME = 15, 7.5, 28
#: Left, top, right and bottom.
Box = tuple[float, float, float, float]


def escaped(text: str) -> str:
    return html.escape(printable(text))


def plot(findings: Findings) -> str:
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
            f'<g class="{kind}"><title>{escaped(tip)}, {shown(result.stored_bytes)}</title>'
            + _line("range", x, y_of(result.images_per_s_min), x, y_of(result.images_per_s_max))
            + f'<circle cx="{x}" cy="{y}" r="5.5"/></g>'
        )
    return (
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" '
        f'aria-label="Throughput against storage">{"".join([*parts, *reversed(marks)])}</svg>'
    )


def bars(rows: Sequence[tuple[str, dict[str, float]]]) -> str:
    """A bar for each name, of microseconds in parts. A part's key is its class in the style."""
    longest = max(sum(parts.values()) for _, parts in rows) or 1
    drawn = [
        f"<span>{escaped(name)}</span><div>"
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
        f'<text class="{kind}" x="{x:g}" y="{y:g}" text-anchor="{anchor}">{escaped(words)}</text>'
    )
