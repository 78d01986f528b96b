"""Show a report as a table, as JSON, or as one self-contained HTML page."""

import json
from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

Report = Mapping[str, Any]

_SUMMARY = (
    "function",
    "dispatches",
    "offloaded",
    "workspace",
    "lower bound",
    "stack",
    "heap sites",
)
_BUFFERS = ("buffer", "bytes", "offset", "steps", "source")
_HEAP = ("buffer", "function", "reason", "source")
_SAVINGS = ("change", "added operations", "added bytes moved", "source")
_NUMERIC = {"dispatches", "workspace", "lower bound", "stack", "heap sites", "bytes", "offset"}
_NUMERIC |= set(_SAVINGS[1:3])

_WIDTH, _HEIGHT, _LEFT, _TOP, _BOTTOM = 1000, 400, 84, 12, 40
_VIEW = f'viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="Offsets against time"'
_STYLE = """
:root { color-scheme: light dark; --ink: #1d2433; --faint: #d5d9e2; --paper: #fff }
@media (prefers-color-scheme: dark) { :root { --ink: #e4e7ee; --faint: #3a4152; --paper: #14171f } }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 64rem; margin: 2rem auto; padding: 0 1rem;
       color: var(--ink); background: var(--paper); overflow-wrap: break-word }
.scroll { overflow-x: auto }
table { border-collapse: collapse; width: 100% }
th, td { text-align: left; padding: .25rem .6rem; border-bottom: 1px solid var(--faint) }
.number { text-align: right; font-variant-numeric: tabular-nums; white-space: nowrap }
body svg { width: 100%; height: auto }
svg text { fill: var(--ink); font-size: 13px }
svg line { stroke: var(--faint) }
svg .bound { stroke: var(--ink); stroke-dasharray: 6 4 }
svg rect { stroke: var(--paper); stroke-width: .5 }
svg rect:hover { stroke: var(--ink); stroke-width: 1.5 }
.buffer { fill: #5b8fd6; background: #5b8fd6 }
.scratch { fill: #63b598; background: #63b598 }
.peak { fill: #e08a3c; background: #e08a3c }
.key { display: inline-block; width: .8em; height: .8em; margin: 0 .35em 0 1em }
"""


def as_json(report: Report) -> str:
    return json.dumps(report, indent=2) + "\n"


def as_table(report: Report) -> str:
    """Plain text: each entry's figures, then what makes up its peak and what uses the heap."""
    functions, state = report["functions"], report.get("state_bytes")
    parts = [
        f"kernels: {report['kernels']}" + (f"\nstate: {state:,} bytes" if state else ""),
        _text_table(_SUMMARY, [_summary_row(*item) for item in functions.items()]),
    ]
    for name, function in functions.items():
        if advice := _bounds_advice(function):
            parts.append(_printable(f"@{name}: the workspace depends on the shapes. {advice}"))
        for title, header, rows in _details(function):
            parts.append(f"@{_printable(name)}: {title.lower()}\n{_text_table(header, rows)}")
    return "\n\n".join(parts) + "\n"


def as_html(report: Report) -> str:
    """A page without scripts or outside files, which draws each entry's arena."""
    functions = report["functions"]
    body = [
        "<h1>Memory report</h1>",
        f"<p>Distinct kernels: {_html(report['kernels'])}. Sizes are in bytes.</p>",
        _html_table(_SUMMARY, [_summary_row(*item) for item in functions.items()]),
    ]
    for name, function in functions.items():
        body += [f"<h2>@{_html(name)}</h2>", _arena(function)]
        for title, header, rows in _details(function):
            body += [f"<h3>{title}</h3>", _html_table(header, rows)]
    head = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        '<meta http-equiv="Content-Security-Policy" content="default-src \'none\'; '
        "style-src 'unsafe-inline'\">",
        f"<title>FlowIR memory report</title><style>{_STYLE}</style></head><body>",
    ]
    return "\n".join([*head, *body, "</body></html>\n"])


def _count(value: int | None) -> str:
    return "dynamic" if value is None else f"{value:,}"


def _summary_row(name: str, function: Report) -> list[str]:
    offloaded = ", ".join(f"{backend}: {n}" for backend, n in function["offloaded"].items())
    keys = ("workspace_bytes", "workspace_lower_bound_bytes", "stack_bytes", "heap_allocations")
    counts = (_count(function[key]) for key in keys)
    return [f"@{name}", _count(function["dispatches"]), offloaded or "-", *counts]


def _label(buffer: Report) -> str:
    what = buffer["type"] or "scratch"
    return f"{what} of @{buffer['first_user']}" if buffer["first_user"] else what


def _buffer_row(buffer: Report) -> list[str]:
    steps = f"{buffer['start']}-{max(buffer['end'] - 1, buffer['start'])}"
    place = (_count(buffer["bytes"]), _count(buffer["offset"]))
    return [_label(buffer), *place, steps, buffer["location"] or "unknown"]


def _details(function: Report) -> list[tuple[str, Sequence[str], list[list[str]]]]:
    """The tables about one entry that are not empty, each as a title, a header and rows."""
    at_peak = (buffer for buffer in function["buffers"] if buffer["at_peak"])
    peak = [_buffer_row(buffer) for buffer in sorted(at_peak, key=lambda buffer: -buffer["bytes"])]
    heap = [
        [site["type"], f"@{site['function']}", site["reason"], site["location"] or "unknown"]
        for site in function["heap"]
    ]
    savings = [
        [
            saving["description"],
            *(_count(saving[key]) for key in ("extra_operations", "extra_bytes")),
            " to ".join(dict.fromkeys(saving[end] or "unknown" for end in ("first", "last"))),
        ]
        for saving in function.get("savings", ())
    ]
    tables = (
        ("Live at the peak", _BUFFERS, peak),
        ("On the heap", _HEAP, heap),
        ("Changed to save memory", _SAVINGS, savings),
    )
    return [table for table in tables if table[2]]


def _bounds_advice(function: Report) -> str:
    names = function.get("unbounded_dimensions")  # The report of an older artifact has none.
    flags = " ".join(f"--bounds={name}=SIZE" for name in names or ())
    return flags and f"Compile with bounds for a static plan: {flags}"


def _printable(text: object) -> str:
    """Names come from the program: keep control characters from acting on a terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


def _html(text: object) -> str:
    return escape(_printable(text))


def _text_table(header: Sequence[str], rows: list[list[str]]) -> str:
    lines = [header, *([_printable(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    justify = [str.rjust if title in _NUMERIC else str.ljust for title in header]
    return "\n".join(
        "  ".join(pad(cell, width) for pad, cell, width in zip(justify, line, widths)).rstrip()
        for line in lines
    )


def _html_table(header: Sequence[str], rows: list[list[str]]) -> str:
    styles = [' class="number"' if title in _NUMERIC else "" for title in header]

    def row(tag: str, cells: Sequence[str]) -> str:
        pairs = zip(styles, cells, strict=True)
        return (
            f"<tr>{''.join(f'<{tag}{style}>{_html(cell)}</{tag}>' for style, cell in pairs)}</tr>"
        )

    lines = "\n".join([row("th", header), *(row("td", cells) for cells in rows)])
    return f'<div class="scroll"><table>{lines}</table></div>'


def _arena(function: Report) -> str:
    """A picture with a rectangle for each buffer: time runs right, and offsets up."""
    size, buffers = function["workspace_bytes"], function["buffers"]
    if not buffers:
        return "<p>This function needs no workspace.</p>"
    if not size or buffers[0]["offset"] is None:
        return (
            f"<p>The offsets of its {len(buffers)} buffers are computed from the shapes at each "
            f"call. {_html(_bounds_advice(function))}</p>"
        )
    return (
        f'<svg {_VIEW}>{_shapes(function)}</svg><p><span class="key buffer"></span>buffer'
        '<span class="key scratch"></span>scratch of a callee<span class="key peak"></span>live at '
        "the peak. The dashed line is the lower bound. Point at a buffer for its details.</p>"
    )


def as_svg(function: Report) -> str:
    """The picture of one static plan, as a file of its own."""
    unplaced = [buffer | {"location": None} for buffer in function["buffers"]]
    style = f"<style>{_STYLE}svg {{ background: var(--paper) }}</style>"
    shapes = _shapes({**function, "buffers": unplaced})
    return f'<svg xmlns="http://www.w3.org/2000/svg" {_VIEW}>{style}{shapes}</svg>\n'


def _shapes(function: Report) -> str:
    size, buffers = function["workspace_bytes"], function["buffers"]
    steps = max(1, *(buffer["end"] for buffer in buffers))
    right, floor = _WIDTH - 12, _HEIGHT - _BOTTOM

    def x(step: float) -> float:
        return round(_LEFT + (right - _LEFT) * step / steps, 2)

    def y(offset: float) -> float:
        return round(floor - (floor - _TOP) * offset / size, 2)

    def level(offset: int, style: str = "") -> str:
        return f'<line {style} x1="{_LEFT}" x2="{right}" y1="{y(offset)}" y2="{y(offset)}"/>'

    def text(left: float, top: float, anchor: str, content: str) -> str:
        return f'<text x="{left}" y="{top}" text-anchor="{anchor}">{content}</text>'

    shapes = []
    for offset in (size * quarter // 4 for quarter in range(5)):
        shapes += [level(offset), text(_LEFT - 6, y(offset) + 4, "end", _rounded(offset))]
    for step in range(0, steps, -(-steps // 12)):
        shapes.append(text(x(step + 0.5), floor + 16, "middle", str(step)))
    shapes.append(text(x(steps / 2), _HEIGHT - 4, "middle", "step"))
    for buffer in buffers:
        top, left = y(buffer["offset"] + buffer["bytes"]), x(buffer["start"])
        width, height = max(x(buffer["end"]) - left, 1), max(y(buffer["offset"]) - top, 1)
        style = "peak" if buffer["at_peak"] else _html(buffer["kind"])
        label, count, offset_text, live, source = map(_html, _buffer_row(buffer))
        shapes.append(
            f'<rect class="{style}" x="{left}" y="{top}" width="{width:.2f}" height="{height:.2f}">'
            f"<title>{label}\n{count} bytes at {offset_text}, steps {live}\n{source}</title></rect>"
        )
    if (bound := function["workspace_lower_bound_bytes"]) is not None:
        shapes.append(level(bound, 'class="bound"'))
    return "\n".join(shapes)


def _rounded(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, 4)
    return f"{count / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"
