"""A grid as plain text, as Markdown and as HTML."""

import html
import re

from betahat.support import text
from betahat.tables.grid import Alignment, Cell, Grid, alignments

_MARKDOWN_SPECIAL = re.compile(r"[\\`*\[\]|~^$#@{}]|(?<![^\W_])_|_(?![^\W_])")
_STARTS_A_LIST = re.compile(r"^(\(?\w*)([-+.)])(?=[\s-]|$)")
_RULE = "1px solid"


def as_text(grid: Grid) -> str:
    columns = alignments(grid)

    def padded(cell: Cell, column: Alignment, is_words: bool) -> str:
        room = 0 if is_words else len(column.lacking(cell)) + column.mark
        return text.printable(cell.text) + cell.mark.ljust(room)

    rows = [list(map(padded, row, columns, grid.is_words)) for row in (map(Cell, grid.header), *grid.rows)]
    widths = [max(map(text.width, column)) for column in zip(*rows, strict=True)]

    def justified(cell: str, width: int, is_words: bool) -> str:
        room = " " * (width - text.width(cell))
        return cell + room if is_words else room + cell

    lines = ("  ".join(map(justified, row, widths, grid.is_words)).rstrip() for row in rows)
    rule = "-" * (sum(widths) + 2 * len(widths) - 2)
    parts: list[text.Part] = [*[grid.title, ""] * bool(grid.title), next(lines), rule]
    for section in grid.sections:
        parts += [*(next(lines) for _ in section), rule]
    return repr(text.Report((*parts, *map(text.Paragraph, grid.notes))))


def _markdown(words: str) -> str:
    return html.escape(_MARKDOWN_SPECIAL.sub(r"\\\g<0>", text.printable(words).strip()), quote=False)


def as_markdown(grid: Grid) -> str:
    header = [_markdown(name) for name in grid.header]
    rows = [
        [
            (_markdown(cell.text) if cell.value is None else _number(cell)) + _markdown(cell.mark)
            for cell in row
        ]
        for row in grid.rows
    ]
    widths = [max(4, *map(len, column)) for column in zip(header, *rows, strict=True)]
    pads = [str.ljust if is_words else str.rjust for is_words in grid.is_words]
    rule = [pad(":", width, "-") for pad, width in zip(pads, widths, strict=True)]
    table = "\n".join(
        f"| {' | '.join(pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=True))} |"
        for row in (header, rule, *rows)
    )
    title = [f"**{_markdown(grid.title)}**"] if grid.title.strip() else []
    notes = [_STARTS_A_LIST.sub(r"\1\\\2", _markdown(note)) for note in grid.notes]
    return "\n\n".join([*title, table, *notes]) + "\n"


def _number(cell: Cell) -> str:
    return cell.text.replace("<", "&lt;").replace("[", r"\[")


def _html(words: str) -> str:
    return html.escape(text.printable(words))


def as_html(grid: Grid) -> str:
    """Its styles are inline, since a notebook or a word processor may drop a style sheet."""
    columns = alignments(grid)

    def element(tag: str, cell: Cell, column: Alignment, is_words: bool) -> str:
        lacking = column.lacking(cell)
        room = 0 if is_words else len(lacking) - 0.5 * ("." in lacking) + 0.8 * column.mark
        side = "left" if is_words else "right;white-space:nowrap"
        mark = f'<span style="display:inline-block;width:0">{cell.mark}</span>' if cell.mark else ""
        style = f"text-align:{side};padding:0.15em {1 + room:g}ch 0.15em 1ch"
        return f'<{tag} style="{style}">{_html(cell.text)}{mark}</{tag}>'

    def line(tag: str, cells: list[Cell]) -> str:
        return f"<tr>{''.join(map(element, [tag] * len(cells), cells, columns, grid.is_words))}</tr>"

    lines = [
        # The classes keep a notebook from reading dollar signs in names as mathematics.
        '<div class="tex2jax_ignore mathjax_ignore">',
        '<table style="border-collapse:collapse;border-top:2px solid;border-bottom:2px solid;'
        'font-variant-numeric:tabular-nums;margin:0.4em 0">',
    ]
    if grid.title:
        lines.append(f'<caption style="font-weight:bold;padding:0.4em">{_html(grid.title)}</caption>')
    lines.append(f"<thead>{line('th', list(map(Cell, grid.header)))}</thead>")
    for section in grid.sections:
        lines += [
            f'<tbody style="border-top:{_RULE}">',
            *(line("td", list(row)) for row in section),
            "</tbody>",
        ]
    notes = (f'<div style="font-size:0.85em;max-width:50em">{_html(note)}</div>' for note in grid.notes)
    return "\n".join([*lines, "</table>", *notes, "</div>"])


def as_page(grid: Grid) -> str:
    head = f'<meta charset="utf-8">\n<title>{_html(grid.title or "Table")}</title>'
    body = f'<body style="font-family:system-ui,sans-serif;margin:2em">\n{as_html(grid)}\n</body>'
    return f'<!DOCTYPE html>\n<html lang="en">\n<head>\n{head}\n</head>\n{body}\n</html>\n'
