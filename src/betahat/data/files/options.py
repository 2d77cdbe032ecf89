"""What a user can say about a file, and how a message spells it."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Literal, NamedTuple

from betahat.errors import BetahatError, choose, setting, spelled, whole_number, worded

_NAMED_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}
_CHOICES = {"decimal": (".", ","), "dates": ("dmy", "mdy", "ymd"), "case": ("merge", "keep")}


class Known(NamedTuple):
    """What a fitted model knows of a column."""

    kind: Literal["number", "date", "factor"]
    # The spellings that were declared missing in the file that it was fitted to.
    missing: tuple[str, ...] = ()
    levels: tuple[str, ...] = ()


def option(name: str, value: str | int | list[str]) -> str:
    """An option of the reader with its value, as the user would type it."""
    return worded(f"bh.read(path, {setting(name, value)})", setting(name, value))


@dataclass(frozen=True)
class ReadOptions:
    """The options of `bh.read`, which describes each. Where one is None, the file's content decides."""

    sheet: str | int | None = None
    skip: int | None = None
    skip_last: int = 0
    separator: str | None = None
    decimal: Literal[".", ","] | None = None
    dates: Literal["dmy", "mdy", "ymd"] | None = None
    missing: Sequence[str] = ()
    factors: Sequence[str] = ()
    encoding: str | None = None
    case: Literal["merge", "keep"] | None = None
    keep_totals: bool = False
    keep_na: bool = False
    rename_duplicates: bool = False
    skip_after_header: int = 0
    numbers: Sequence[str] = ()

    def __post_init__(self) -> None:
        def settle(name: str, value: object) -> None:
            object.__setattr__(self, name, value)

        def refuse(name: str, wanted: str) -> BetahatError:
            return BetahatError(f"{spelled(name)} must be {wanted}; got {getattr(self, name)!r}.")

        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) is not None:
                choose(spelled(name), value, choices)
        for name, kinds in (("missing", (str, Real)), ("factors", (str,)), ("numbers", (str,))):
            value = getattr(self, name)
            values = value if isinstance(value, list | tuple | set | frozenset) else [value]
            if not all(isinstance(one, kinds) for one in values):
                raise refuse(name, "text, or a list of it")
            settle(name, tuple(str(one).strip() for one in values))
        if self.sheet is not None and not isinstance(self.sheet, str):
            settle("sheet", whole_number(spelled("sheet"), self.sheet))
        if self.skip is not None:
            settle("skip", whole_number(spelled("skip"), self.skip, 0))
        for name in ("skip_last", "skip_after_header"):
            settle(name, whole_number(spelled(name), getattr(self, name), 0))
        if set(self.numbers) & set(self.factors):
            raise refuse("numbers", f"other columns than those of {spelled('factors')}")
        if (given := self.separator) is not None:
            mark = _NAMED_SEPARATORS.get(given, given) if isinstance(given, str) else ""
            if len(mark) != 1 or not mark.isascii() or mark.isalnum() or mark in '"\r\n\0':
                raise refuse("separator", "one character such as ';', or 'tab' or 'space'")
            settle("separator", mark)
        if self.encoding is not None:
            try:
                "a".encode(self.encoding)
            except (LookupError, TypeError, ValueError):
                raise refuse("encoding", "an encoding's name, such as 'utf-8' or 'cp1250'") from None
