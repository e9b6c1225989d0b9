"""One page that needs no other file: each result's summary, findings and plots.

Everything from a result passes through `escape`, and matplotlib escapes the text in its SVG. The
page's policy forbids scripts and every outside resource besides.
"""

import re
from collections.abc import Callable, Iterator
from html import escape
from typing import Any

from sopd_cli.analysis.findings import diagnose
from sopd_cli.analysis.plots import convergence, usual_panels
from sopd_cli.analysis.plots.canvas import Panel, compose, render
from sopd_cli.models.result import Result
from sopd_cli.version import VERSION

type Facts = dict[str, Any]
type Formatter = Callable[[str, Any], str]  # from a fact's name and value to its text

_COMMAND = re.compile("`(sopd [^`]*)`")

HEAD = """<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1a1a1a; background: #fff;
       max-width: 54rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere; }
h1 { font-size: 1.5rem; border-bottom: 1px solid #ccc; padding-bottom: .3rem; }
h2 { font-size: 1.1rem; margin: 1.8rem 0 .4rem; break-after: avoid; }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .1rem 1.5rem; }
dt { color: #555; }
dd { margin: 0; }
li { margin: .3rem 0; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; white-space: nowrap;
        display: block; overflow-x: auto; }
th, td { padding: .15rem .7rem; text-align: right; border-bottom: 1px solid #e4e4e4; }
svg { width: 100%; height: auto; break-inside: avoid; }
footer { color: #666; margin-top: 2rem; font-size: .85rem; }
.warnings { background: #fff6dd; border-left: 4px solid #e69f00; padding: .3rem 1rem .3rem 2rem; }
</style>
"""


def page(results: dict[str, Result], summaries: dict[str, Facts], show: Formatter) -> bytes:
    """`summaries` are the facts of each result's line of JSON, by the same names."""
    names = [escape(show("file", name)) for name in results]
    parts = [HEAD, f"<title>{names[0] if len(names) == 1 else f'{len(names)} results'}</title>"]
    logged = {name: result for name, result in results.items() if convergence.history(result)}
    if len(results) > 1:
        columns = ("model", "rank", "method", "status", "relative_error", "iterations", "seconds")
        rows = [{"file": name} | {key: summaries[name][key] for key in columns} for name in results]
        parts += [f"<h1>{len(results)} results</h1>", _table(rows, show)]
    if len(logged) > 1:
        parts.append(_figure(convergence.overlay(logged)))
    for title, (name, result) in zip(names, results.items(), strict=True):
        parts += [f"<h1>{title}</h1>", *_sections(result, summaries[name], show)]
    parts.append(f"<footer>Made by sopd {VERSION}</footer>\n</html>\n")
    return "\n".join(parts).encode(errors="replace")


def _sections(result: Result, summary: Facts, show: Formatter) -> Iterator[str]:
    facts = {"source": result.source, **summary, "seed": result.seed}
    warnings, diagnostics = facts.pop("warnings"), diagnose(result)
    tables = {name: facts.pop(name) for name in list(facts) if _is_table(facts[name])}
    tables |= {name: value for name, value in diagnostics.items() if _is_table(value)}
    yield "<dl>"
    for name, value in facts.items():
        if value not in (None, "", [], {}, *warnings):
            yield f"<dt>{_heading(name)}</dt><dd>{escape(show(name, value))}</dd>"
    yield "</dl>"
    if warnings:
        yield f'<ul class="warnings">{_items(warnings, show)}</ul>'
    if diagnostics["findings"]:
        yield f"<h2>Diagnostics</h2>\n<ul>{_items(diagnostics['findings'], show)}</ul>"
    yield from map(_figure, usual_panels(result).values())
    for name, rows in tables.items():
        yield f"<h2>{_heading(name).capitalize()}</h2>\n{_table(rows, show)}"


def _is_table(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(row, dict) for row in value)


def _heading(name: str) -> str:
    return escape(name.replace("_", " "))


def _items(sentences: list[str], show: Formatter) -> str:
    items = (f"<li>{escape(show('', sentence))}</li>" for sentence in sentences)
    return "".join(_COMMAND.sub(r"<code>\1</code>", item) for item in items)


def _table(rows: list[Facts], show: Formatter) -> str:
    columns = [name for name in rows[0] if any(row.get(name) is not None for row in rows)]
    lines = ["".join(f"<th>{_heading(name)}</th>" for name in columns)]
    for row in rows:
        lines.append("".join(f"<td>{escape(show(name, row.get(name)))}</td>" for name in columns))
    return "<table>\n" + "".join(f"<tr>{line}</tr>\n" for line in lines) + "</table>"


def _figure(panel: Panel) -> str:
    drawing = render(compose([panel], titled=False), "svg").decode()
    drawing = re.sub("<metadata>.*?</metadata>", "", drawing, count=1, flags=re.DOTALL)
    return f"<h2>{escape(panel.title)}</h2>\n{drawing[drawing.index('<svg') :]}"
