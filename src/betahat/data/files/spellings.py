"""How people write numbers and missing values. The patterns suit both Python and polars."""

import re

MISSING = ("NA", "N/A", "n/a", "#N/A", "#NV", "NaN", "nan", "NULL", "null", "<NA>", "\\N")
# Among numbers or dates these are missing too, in any case. Among words they may be levels.
MISSING_NUMBER = (*map(str.lower, MISSING), "missing", "n.a.", "nat", "..", ".", "?")
# Among dates these are missing. Among numbers they may be zero, as a spreadsheet's accounting format has it.
NOTHING = ("none", "--", *"-–—−")
EXCEL_ERROR = r"^#(DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!|SPILL!|CALC!|WERT!|BEZUG!|ZAHL!|#+)$"


def _number(decimal: str, thousands: str) -> str:
    mark, gap = f"[{thousands}]", f"[{thousands} '’\u00a0\u202f]"
    # Digits come in threes or, in India, in twos before the last three.
    whole = f"([0-9]+|[1-9][0-9]{{0,2}}({gap}[0-9]{{3}})+|[1-9][0-9]?({mark}[0-9]{{2}})+{mark}[0-9]{{3}})"
    return f"^[-+−–]?(({whole}([{decimal}][0-9]*)?|[{decimal}][0-9]+)([eE][-+−]?[0-9]+)?|(?i:inf|infinity))$"


# By decimal mark. Some cells, such as 1,234, match both.
NUMBER = {".": _number(".", ","), ",": _number(",", ".")}
# Every number, date, time and truth value has one of these. Most columns of words have none.
SIGN_OF_VALUE = r"(?i)[-–—0-9]|inf|true|false"
# A number with a unit, or with an accountant's trailing minus.
MEASURE = r"^[-+−]?[0-9][0-9.,]* ?[^0-9]{0,8}$"
# Two answers to "tick all that apply".
TWO_CODES = r"^([1-9]?[0-9]),([1-9][0-9]?)$"

_CURRENCY = r"(?:US|[ACR])?\$|[€£¥₹₩₽₺₪]|USD|EUR|GBP|CHF"
UNIT = rf"{_CURRENCY}|%|kr\.?|zł|Kč"
# In turn, these leave the number of a cell such as ($1,200.00), 99,50 € or 28.7%, or of a zero written $-.
AMOUNT_STEPS = (
    (rf"^(?:{_CURRENCY})\s*[-–—]$|^[-–—]\s*(?:{_CURRENCY})$", "0"),
    (rf"^([-+−–(]?)\s*(?:{_CURRENCY})\s*", r"\1"),
    (rf"\s*(?:{UNIT})(\)?)$", r"\1"),
    (r"^\(\s*([0-9.,][^()]*?)\s*\)$", r"-\1"),
)
IS_AMOUNT = rf"{UNIT}|\("

_IS_AMOUNT = re.compile(IS_AMOUNT).search
_POINT, _COMMA = re.compile(NUMBER["."]).match, re.compile(NUMBER[","]).match


def without_unit(cell: str) -> str:
    for pattern, rest in AMOUNT_STEPS if _IS_AMOUNT(cell) else ():
        cell = re.sub(pattern, rest, cell)
    return cell


def may_be_codes(cell: str, separator: str) -> bool:
    """Whether 1,2 may be a list. Where commas need no quotes, that takes codes in rising order."""
    codes = re.match(TWO_CODES, cell)
    return codes is not None and (separator == "," or (separator != ";" and int(codes[1]) < int(codes[2])))


def marks_of(cell: str) -> str:
    """The decimal marks with which a cell is a number."""
    cell = without_unit(cell)
    return ("." if _POINT(cell) else "") + ("," if _COMMA(cell) else "")
