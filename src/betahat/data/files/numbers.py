"""Text as numbers, where the decimal mark may be a point or a comma."""

from dataclasses import dataclass

import polars as pl

from betahat.data.files.doubt import Doubt, first
from betahat.data.files.header import Rows
from betahat.data.files.options import ReadOptions, option
from betahat.data.files.spellings import NUMBER, marks_of


@dataclass(frozen=True)
class Marks:
    """What is known of the decimal mark before a column is read."""

    # What the user said.
    given: str | None = None
    # The marks that the file's first rows show beyond doubt.
    seen: frozenset[str] = frozenset()
    separator: str = ""

    @staticmethod
    def of(sample: Rows, separator: str, options: ReadOptions) -> "Marks":
        seen = {marks_of(cell) for row in sample for cell in row if "," in cell or "." in cell}
        return Marks(options.decimal, frozenset(seen & {".", ","}), separator)

    @property
    def decimal(self) -> str:
        return self.given or ("," if self.seen == {","} else ".")

    @property
    def trusts_points(self) -> bool:
        """Whether 1.234 is a little over one. Semicolons come from where it may be over a thousand."""
        return (
            self.given == "."
            if self.given
            else "," not in self.seen and (self.separator != ";" or bool(self.seen))
        )

    @property
    def trusts_commas(self) -> bool:
        return self.given == "," if self.given else self.seen == {","} and self.separator != ","


def cast(cells: pl.Series, dtype: pl.DataType | type[pl.DataType]) -> pl.Series:
    """Null where it fails. Unlike a series, a frame casts on every core."""
    if len(cells) < 10_000:
        return cells.cast(dtype, strict=False)
    return cells.to_frame().select(pl.first().cast(dtype, strict=False)).to_series()


def plain_numbers(cells: pl.Series) -> pl.Series:
    """Whole numbers stay whole, so that long identifiers stay distinct."""
    if not cells.head(100).str.contains("[.eE]").any():
        whole = cast(cells, pl.Int64)
        if whole.null_count() == cells.null_count():
            return whole
    return cast(cells, pl.Float64)


def matches(cells: pl.Series) -> dict[str, pl.Series]:
    """For each decimal mark, which cells are numbers with it."""
    return {mark: cells.str.contains(pattern) for mark, pattern in NUMBER.items()}


def find_mark(cells: pl.Series, fits: dict[str, pl.Series], marks: Marks) -> str | None:
    """The decimal mark of cells that are all numbers, or None if it makes no difference."""
    only = {mark: first(fits[mark] & ~fits[other]) for mark, other in (".,", ",.")}
    either = f"{option('decimal', ',')} if the decimal mark is a comma, or {option('decimal', '.')} if it is a point"
    if marks.given:
        if (place := only["," if marks.given == "." else "."]) is not None:
            raise Doubt(place, f"is not a number with the decimal mark {marks.given!r}. Mend the cell")
        return marks.given
    if only["."] is not None and only[","] is not None:
        early, late = sorted((only["."], only[","]))
        raise Doubt(late, f"has another decimal mark than {cells[early]!r} above it. Write them alike")
    if only[","] is not None and marks.seen == {"."}:
        raise Doubt(
            only[","],
            "has a decimal comma, but other cells have decimal points. Write them alike",
            is_text=True,
        )
    if only["."] is not None or only[","] is not None:
        return "," if only["."] is None else "."
    if marks.trusts_commas and not cells.str.contains(".", literal=True).any():
        return ","
    if (place := first(cells.str.contains("," if marks.trusts_points else "[.,]"))) is not None:
        small, large = cells[place].replace(",", "."), cells[place].replace(",", "").replace(".", "")
        raise Doubt(place, f"may be {small} or {large}. Use {either}")
    return "." if cells.str.contains(".", literal=True).any() else None


def to_numbers(cells: pl.Series, mark: str) -> pl.Series:
    bare = cells.str.replace_all(f"[{',' if mark == '.' else '.'} '’\u00a0\u202f]", "")
    return plain_numbers(bare.str.replace_all("[−–]", "-").str.replace(",", ".", literal=True))
