"""The report as one HTML page that needs no other file."""

import base64
import re
from collections.abc import Sequence
from html import escape
from typing import Any

from emergence.reporting.runs import shown
from emergence.reporting.sheets import Sheet, known

MOST_ROWS = 300

STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; margin: 2em auto; max-width: 62em; padding: 0 1em;
  color: #1a1a1a; overflow-wrap: break-word }
h2 { margin: 1.8em 0 .3em; border-bottom: 1px solid #ccc } h3 { margin: 1.3em 0 .2em }
p { margin: .4em 0; max-width: 52em } .finding { font-size: 1.1em }
.small, figcaption { font-size: 14px; color: #555; max-width: 60em }
figure { margin: 1em 0 } img { max-width: 100% }
details { margin: .7em 0 } summary { cursor: pointer; color: #0b5394 }
details > :not(summary) { margin-left: 1em }
table { border-collapse: collapse; font-size: 14px; margin: .6em 0 }
th, td { padding: .2em .6em; border-bottom: 1px solid #ddd; text-align: left; vertical-align: top }
th { background: #eee } .number { text-align: right }
.wide { font-size: 11px } .wide th, .wide td { padding: .2em .3em; overflow-wrap: anywhere }
.wide .number { white-space: nowrap }
"""

WIDE_COLUMNS = 8
DOTS_PER_PIXEL = 1.4
"""A figure has this many dots for each pixel that it takes on the page, so that it stays sharp."""


def number(value: float) -> str:
    """Format a number to three significant figures, or as a whole number from 100 up."""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e15 else f"{value:.3g}"


def _cell(value: Any) -> str:
    if not known(value):
        return "<td></td>"
    if isinstance(value, int | float) and not isinstance(value, bool):
        return f'<td class="number">{number(value)}</td>'
    # A long name may break after a slash or a comma.
    return "<td>" + re.sub("([/,])", r"\1<wbr>", text(value)) + "</td>"


def text(value: Any) -> str:
    """Any value as text that holds no markup."""
    return escape(shown(value))


def paragraph(words: str, style: str = "") -> str:
    """Render a paragraph, if it has any words."""
    return f'<p class="{style}">{text(words)}</p>' if words else ""


def heading(words: str, level: int = 2) -> str:
    """Render a heading."""
    return f"<h{level}>{text(words)}</h{level}>"


def folded(title: str, parts: list[str]) -> str:
    """Render parts that are hidden until their title is clicked, if there are any."""
    return f"<details><summary>{text(title)}</summary>{''.join(parts)}</details>" if parts else ""


def _links(files: list[str]) -> str:
    return " · ".join(
        f'<a href="{escape(name)}">{escape(name.rpartition(".")[2].upper())}</a>' for name in files
    )


def table(sheet: Sheet, files: list[str], only: Sequence[str] | None = None) -> str:
    """Render a sheet, or `only` some of its columns. Empty columns and rows past a limit go."""
    rows = sheet.rows[:MOST_ROWS]
    columns = [
        c for c in only or sheet.columns if any(known(r.get(c)) and r[c] != "" for r in rows)
    ]
    lines = ["".join(f"<th>{text(column).replace('_', ' ')}</th>" for column in columns)]
    lines += ["".join(_cell(row.get(column)) for column in columns) for row in rows]
    style = "wide" if len(columns) > WIDE_COLUMNS else ""
    body = f'<table class="{style}">' + "".join(f"<tr>{line}</tr>\n" for line in lines) + "</table>"
    cut = ""
    if len(sheet.rows) > MOST_ROWS:
        cut = f" The first {MOST_ROWS} of {len(sheet.rows):,} rows are shown."
    return f'{body}<p class="small">{text(sheet.caption + cut)} {_links(files)}</p>'


def figure(sheet: Sheet, files: list[str], png: bytes) -> str:
    """Render a figure over its sheet's title and caption."""
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    dots = int.from_bytes(png[16:20])  # the width, in the PNG's header
    image = f'<img alt="{text(sheet.title)}" width="{dots / DOTS_PER_PIXEL:.0f}" src="{source}">'
    caption = f"<b>{text(sheet.title)}.</b> {text(sheet.caption)} {_links(files)}"
    return f"<figure>{image}<figcaption>{caption}</figcaption></figure>"


def page(title: str, parts: list[str]) -> str:
    """Render the whole page. Its content security policy forbids scripts and network requests."""
    policy = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
    title = text(title)
    return "\n".join(
        [
            '<!doctype html><html lang="en"><meta charset="utf-8">',
            f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{title}</title><style>{STYLE}</style><h1>{title}</h1>",
            *parts,
            "</html>\n",
        ]
    )
