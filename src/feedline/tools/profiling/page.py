"""A profile as one HTML page that needs nothing else."""

from feedline.tools.profiling.charts import bars, escaped, plot
from feedline.tools.profiling.findings import Findings
from feedline.tools.profiling.text import glossary, label, scope, table, verdict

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
    body = [
        "<h1>feedline profile</h1>",
        *(_tag("p", line, "aside") for line in about),
        _tag("h2", sentence),
        _tag("pre", code) if code else "",
        *(_tag("p", warning, "note") for warning in findings.warnings),
        "<h2>Throughput against storage</h2>",
        _tag("p", _ABOUT_THE_PLOT, "aside"),
        plot(findings),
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
            bars([(name, {"native": time}) for name, time in findings.steps]),
        ]
    legend = " &ensp; ".join(f'<i class="{kind}"></i> {name}' for kind, name in _STAGES.items())
    stages = [
        (label(findings, result), {kind: getattr(result, f"{kind}_us") for kind in _STAGES})
        for result in findings.results
    ]
    body += [
        "<h2>Time by stage</h2>",
        f'<p class="aside">For one image: {legend}</p>',
        bars(stages),
    ]
    return "\n".join(
        [
            '<!doctype html><html lang="en"><head><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>feedline profile</title><style>{_STYLE}</style></head><body>",
            *body,
            "</body></html>\n",
        ]
    )


def _tag(name: str, text: str, kind: str = "") -> str:
    attribute = f' class="{kind}"' if kind else ""
    return f"<{name}{attribute}>{escaped(text)}</{name}>"


def _row(cell: str, texts: list[str]) -> str:
    return f"<tr>{''.join(_tag(cell, text) for text in texts)}</tr>"
