"""CPU per turn as an SVG bar chart: a bar for the median, a line across the range of the rounds."""

from collections.abc import Iterator
from html import escape

from benchmarks.speed.contenders import CONTENDERS
from benchmarks.speed.report import number
from benchmarks.speed.results import Results

PANELS = {
    "cpu_ms": "Server CPU per turn, ms (less is better)",
    "streamed_cpu_ms": "The same, streamed in 200 chunks",
}
WIDTH, LABELS, BARS, ROW = 760, 290, 400, 26
STYLE = """
svg { --paper: #fff; --ink: #1f2328; --ours: #d9600b; --other: #afb8c1; font: 13px system-ui, sans-serif }
@media (prefers-color-scheme: dark) { svg { --paper: #0d1117; --ink: #e6edf3; --other: #57606a } }
text { fill: var(--ink) } line { stroke: var(--ink) }
.paper { fill: var(--paper) } .ours { fill: var(--ours) } .other { fill: var(--other) }
"""


def svg(results: Results) -> str:
    names = [name for name in CONTENDERS if PANELS.keys() <= results.samples.get(name, {}).keys()]
    panel_height = (len(names) + 2) * ROW
    height = len(PANELS) * panel_height
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" role="img">',
        f"<title>Server CPU per turn</title><style>{STYLE}</style>",
        '<rect class="paper" width="100%" height="100%"/>',
    ]
    for index, measure in enumerate(PANELS):
        lines += panel(results, names, measure, index * panel_height)
    return "\n".join([*lines, "</svg>\n"])


def panel(results: Results, names: list[str], measure: str, top: int) -> Iterator[str]:
    yield f'<text x="{LABELS}" y="{top + ROW}" font-weight="600">{PANELS[measure]}</text>'
    scale = BARS / max((max(results.samples[name][measure]) for name in names), default=1)
    for row, name in enumerate(names, start=2):
        y = top + row * ROW
        median, rounds = results.median(name, measure), results.samples[name][measure]
        low, high = LABELS + min(rounds) * scale, LABELS + max(rounds) * scale
        colour = "ours" if name.startswith("warmprefix") else "other"
        yield f'<text x="{LABELS - 10}" y="{y}" text-anchor="end">{escape(CONTENDERS[name].title)}</text>'
        yield f'<rect class="{colour}" x="{LABELS}" y="{y - 13}" width="{median * scale:.1f}" height="18"/>'
        yield f'<line x1="{low:.1f}" x2="{high:.1f}" y1="{y - 4}" y2="{y - 4}"/>'
        yield f'<text x="{high + 6:.1f}" y="{y}">{number(median)}</text>'
