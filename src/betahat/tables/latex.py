"""A grid as a LaTeX table, with the rules of booktabs."""

import re
import unicodedata

from betahat.support import text
from betahat.tables.grid import Alignment, Cell, Grid, alignments

# More rows than fit on a page need a table that can break.
_PAGE_ROWS = 40
_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi omicron pi rho varsigma sigma "
    "tau upsilon phi chi psi omega"
)
# pdfLaTeX has these only in mathematics.
_SYMBOLS = dict(zip("αβγδεζηθικλμνξοπρςστυφχψω", _GREEK.replace("omicron", "mathit{o}").split(), strict=True))
_SYMBOLS |= {letter: _SYMBOLS[letter.lower()].title() for letter in "ΓΔΘΛΞΠΣΥΦΨΩ"}
_SYMBOLS |= {"≤": "leq", "≥": "geq", "≠": "neq", "≈": "approx", "∞": "infty", "×": "times", "±": "pm"}
_ESCAPES = str.maketrans(
    {letter: rf"$\{name}$" for letter, name in _SYMBOLS.items()}
    | {letter: "\\" + letter for letter in "&%$#_{}"}
    # At the start of a row, these would be read as options of the \\ before it.
    | {letter: "{" + letter + "}" for letter in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "'": r"\textquotesingle{}",
        '"': r"\texttt{\char34}",
        "²": r"\textsuperscript{2}",
        "−": "$-$",
    }
)


def _escaped(words: str) -> str:
    escaped = unicodedata.normalize("NFC", text.printable(words)).translate(_ESCAPES)
    # Fonts join two hyphens into a dash, and two commas into a quotation mark.
    return re.sub(r"([-,])(?=\1)", r"\1{}", escaped)


def _cell(cell: Cell, column: Alignment, is_words: bool) -> str:
    if cell.value is None:
        return _escaped(cell.text)
    number = re.sub(r"e([-+]\d+)", lambda found: rf"\times 10^{{{int(found[1])}}}", cell.text)
    number = re.sub(r",(?=\d)", "{,}", number).replace("Inf", r"\infty").replace("NaN", r"\mathrm{NaN}")
    mark = f"^{{{cell.mark}}}" if "*" in cell.mark else cell.mark
    lacking = "" if is_words else column.lacking(cell)
    return f"${number}$" + rf"\rlap{{${mark}$}}" * bool(mark) + rf"\phantom{{{lacking}}}" * bool(lacking)


def as_latex(grid: Grid) -> str:
    columns, is_long = alignments(grid), len(grid.rows) > _PAGE_ROWS
    # The marks hang into the gap after their column.
    layout = "".join(
        "l" if is_words else rf"r@{{\hspace{{{1 + 0.4 * column.mark:g}em}}}}" if column.mark else "r"
        for column, is_words in zip(columns, grid.is_words, strict=True)
    )
    head = [r"\toprule", " & ".join(map(_escaped, grid.header)) + r" \\", r"\midrule"]
    body = "\n\\midrule\n".join(
        "\n".join(" & ".join(map(_cell, row, columns, grid.is_words)) + r" \\" for row in section)
        for section in grid.sections
    )
    caption = [rf"\caption{{{_escaped(grid.title)}}}"] if grid.title else []
    notes = [rf"{{\footnotesize\noindent {_escaped(note)}\par}}" for note in grid.notes]
    if is_long:
        first = [line + r" \\" for line in caption]
        opening = [rf"\begin{{longtable}}{{{layout}}}", *first, *head, r"\endfirsthead", *head, r"\endhead"]
        lines = [*opening, body, r"\bottomrule", r"\end{longtable}", *notes]
    else:
        lines = [rf"\noindent\begin{{tabular}}{{{layout}}}", *head, body, r"\bottomrule", r"\end{tabular}"]
        lines += [r"\par\smallskip", *notes] if notes else []
        if caption:
            lines = [r"\begin{table}[htbp]", r"\centering", *caption, r"\smallskip", *lines, r"\end{table}"]
    return "\n".join([rf"% Needs \usepackage{{booktabs{',longtable' * is_long}}}", *filter(None, lines), ""])
