"""The report as one HTML page that needs no other file."""

import base64
from html import escape
from typing import Any

from emergence.reporting.runs import shown
from emergence.reporting.sheets import Sheet, known

MOST_ROWS = 300
LONGEST_LINE = 60

STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; margin: 2em auto; max-width: 80em; padding: 0 1em }
section { margin-top: 2.2em }
section:has(img) { display: inline-block; vertical-align: top }
section:has(img) p { max-width: 36em; margin-right: 2em }
h2 { margin-bottom: .2em; font-size: 1.2em }
p { margin: .3em 0; max-width: 60em; color: #444 } img { max-width: 100%; zoom: .85 }
div { overflow: auto; max-height: 36em } table { border-collapse: collapse; font-size: 13px }
th, td { padding: .2em .6em; border-bottom: 1px solid #ddd; text-align: left; white-space: nowrap }
th { position: sticky; top: 0; background: #eee } .number { text-align: right }
.long { white-space: normal; min-width: 26em }
"""


def number(value: float) -> str:
    """Format a number to three significant figures, or as a whole number from 100 up."""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e15 else f"{value:.3g}"


def _cell(value: Any) -> str:
    if not known(value):
        return "<td></td>"
    if isinstance(value, int | float) and not isinstance(value, bool):
        return f'<td class="number">{number(value)}</td>'
    text = shown(value)
    opening = '<td class="long">' if len(text) > LONGEST_LINE else "<td>"
    return f"{opening}{escape(text)}</td>"


def _section(sheet: Sheet, files: list[str], body: str) -> str:
    links = " · ".join(f'<a href="{escape(name)}">{escape(name)}</a>' for name in files)
    head = f"<h2>{escape(shown(sheet.title))}</h2><p>{escape(sheet.caption)}</p>"
    return f"<section>{head}{body}<p>{links}</p></section>"


def table_section(sheet: Sheet, files: list[str]) -> str:
    """Render a sheet as a table, truncated if it is long."""
    columns = sheet.columns
    lines = ["".join(f"<th>{escape(shown(column))}</th>" for column in columns)]
    lines += ["".join(_cell(row.get(c)) for c in columns) for row in sheet.rows[:MOST_ROWS]]
    body = "<div><table>" + "".join(f"<tr>{line}</tr>\n" for line in lines) + "</table></div>"
    if len(sheet.rows) > MOST_ROWS:
        body += f"<p>The first {MOST_ROWS} of {len(sheet.rows):,} rows are shown.</p>"
    return _section(sheet, files, body)


def figure_section(sheet: Sheet, files: list[str], png: bytes) -> str:
    """Render a figure under its sheet's title and caption."""
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return _section(sheet, files, f'<img alt="{escape(shown(sheet.title))}" src="{source}">')


def page(title: str, notes: list[str], sections: list[str]) -> str:
    """Render the whole page. Its content security policy forbids scripts and network requests."""
    policy = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
    title = escape(shown(title))
    return "\n".join(
        [
            '<!doctype html><html lang="en"><meta charset="utf-8">',
            f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{title}</title><style>{STYLE}</style><h1>{title}</h1>",
            *(f"<p>{escape(shown(note))}</p>" for note in notes),
            *sections,
            "</html>\n",
        ]
    )
