"""How people write numbers and missing values. The patterns suit both Python and polars."""

import re

MISSING = ("NA", "N/A", "n/a", "#N/A", "#NV", "NaN", "nan", "NULL", "null", "<NA>", "\\N")
# Among numbers or dates these are missing too, in any case. Among words they may be levels.
MISSING_NUMBER = (*map(str.lower, MISSING), "none", "missing", "n.a.", "nat", "..", "--", *".-–—?")
EXCEL_ERROR = r"^#(DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!|SPILL!|CALC!|WERT!|BEZUG!|ZAHL!|#+)$"


def _number(decimal: str, thousands: str) -> str:
    mark, gap = f"[{thousands}]", f"[{thousands} '’\u00a0\u202f]"
    # Digits come in threes or, in India, in twos before the last three.
    whole = f"([0-9]+|[1-9][0-9]{{0,2}}({gap}[0-9]{{3}})+|[1-9][0-9]?({mark}[0-9]{{2}})+{mark}[0-9]{{3}})"
    return f"^[-+−–]?(({whole}([{decimal}][0-9]*)?|[{decimal}][0-9]+)([eE][-+−]?[0-9]+)?|(?i:inf|infinity))$"


# By decimal mark. Some cells, such as 1,234, match both.
NUMBER = {".": _number(".", ","), ",": _number(",", ".")}
# An amount with a currency, a unit, a per cent sign, or an accountant's brackets or trailing minus.
AMOUNT = r"^[-+−(]?[$€£¥₹]? ?[-−]?[0-9][0-9.,]* ?[^0-9]{0,8}$"

_POINT, _COMMA = re.compile(NUMBER["."]).match, re.compile(NUMBER[","]).match


def marks_of(cell: str) -> str:
    """The decimal marks with which a cell is a number."""
    return ("." if _POINT(cell) else "") + ("," if _COMMA(cell) else "")
