"""Gives one column its type. A reader remembers what it has met, so a file's parts are all read alike."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from betahat.arrays import Array, Ints
from betahat.data.collation import collation_key
from betahat.data.columns import Column, read_column
from betahat.data.factor import Factor, level_name
from betahat.data.files import spellings
from betahat.data.files.cells import Cells
from betahat.data.files.dates import DATE, to_dates
from betahat.data.files.doubt import Doubt, first
from betahat.data.files.numbers import Marks, cast, find_mark, matches, plain_numbers, to_numbers
from betahat.data.files.options import Known, ReadOptions, option
from betahat.data.files.parquet import stored_categories
from betahat.errors import DataError, listing

_FIRST_ROWS = 4096
_NOUNS = {"number": "a number", "date": "a date", "logical": "TRUE or FALSE"}


def _joined(numbers: pl.Series) -> Array:
    """NumPy joins the parser's pieces in half the time that polars takes."""
    pieces = [piece.to_numpy() for piece in numbers.get_chunks() or [numbers]]
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


class Values(NamedTuple):
    """A typed column, held as its distinct values if there are `codes` that pick from them."""

    values: pl.Series
    codes: Ints | None = None
    is_declared_factor: bool = False
    is_ordered: bool = False

    def series(self) -> pl.Series:
        values = self.values if self.codes is None else self.values.gather(self.codes)
        return values.fill_nan(None) if values.dtype.is_float() else values

    def column(self, name: str) -> Column:
        is_bare = self.values.dtype in (pl.Float64, pl.Int64) and not self.values.has_nulls()
        column = _joined(self.values) if is_bare else read_column(self.values, name, private=True)
        if self.is_ordered and isinstance(column, Factor):
            return replace(column, kind="ordered")
        if self.is_declared_factor and isinstance(column, Factor):
            # The user has said that it is meant, so it must not be questioned for holding numbers.
            numbers = dict(
                zip(column.levels, cast(pl.Series(column.levels, dtype=pl.String), pl.Float64), strict=True)
            )
            key = collation_key if None in numbers.values() else numbers.__getitem__
            column = replace(column.with_levels(tuple(sorted(column.levels, key=key))), kind="factor")
        if self.codes is None:
            return column
        # With narrow codes, `take` is several times as fast as indexing.
        return (
            replace(column, codes=column.codes.take(self.codes))
            if isinstance(column, Factor)
            else column.take(self.codes)
        )


def _encoded(cells: pl.Series) -> tuple[pl.Series, Ints]:
    """The distinct cells in order of appearance, and each row's place among them."""
    cells = cells.fill_null("") if cells.has_nulls() else cells
    for seen in (cells.head(_FIRST_ROWS), cells):
        distinct = seen.unique(maintain_order=True)
        if len(distinct) < _FIRST_ROWS // 2 or seen is cells:
            coded = cast(cells, pl.Enum(distinct))
            if not coded.has_nulls():
                break
    return distinct, _joined(coded.to_physical())


def _tidy(cells: pl.Series) -> pl.Series:
    # polars leaves the quotes on a cell that is padded in front of them.
    if (is_quoted := cells.str.contains(r'(?s)^ +".*" *$')).any():
        inner = cells.str.extract('(?s)"(.*)"').str.replace_all('""', '"', literal=True)
        cells = inner.zip_with(is_quoted, cells)
    return cells.str.strip_chars().str.normalize("NFC")


def _without(cells: pl.Series, is_missing: pl.Series) -> pl.Series:
    return cells.clone().scatter(is_missing.arg_true(), None) if is_missing.any() else cells


class ColumnReader:
    def __init__(
        self,
        name: str,
        place: int,
        options: ReadOptions,
        marks: Marks,
        known: Known | None,
        spellings: dict[str | None, str | None],
    ) -> None:
        self._name, self._place, self._marks, self._spellings = name, place, marks, spellings
        self._expected: str | None = known.kind if known else None
        missing = known.missing if known else ()
        self._known_levels = known.levels if known else ()
        self._options = replace(options, missing=[*options.missing, *missing]) if missing else options
        self._is_factor = self._expected == "factor" or (known is None and name in options.factors)
        # The first cells that have values settle these.
        self._kind: str | None = None
        self._order: str | None = options.dates

    def read(self, cells: Cells) -> Values:
        found = self._values(cells)
        own = "date" if found.values.dtype in (pl.Date, pl.Datetime) else "number"
        if {own, self._expected} == {"number", "date"} and (
            place := first(found.series().is_not_null())
        ) is not None:
            raise DataError(
                f"In {cells.path}, {cells.where(place)}, column {self._name!r}: "
                f"'{cells.written[place, self._place]}' is not {_NOUNS[str(self._expected)]}, "
                "as the model expects." + " Write dates as in 2024-01-31." * (self._expected == "date")
            )
        return found

    def _values(self, cells: Cells) -> Values:
        column = cells.rows.to_series(self._place)
        if column.dtype != pl.String and not (self._may_be_plain and self._marks.trusts_points):
            column = cells.written.to_series(self._place)
        if cells.format == "parquet" and not (
            column.dtype == pl.String and self._expected in ("number", "date")
        ):
            return self._stored(column, cells.path)
        numbers = column if column.dtype != pl.String else self._plain(column)
        if numbers is not None:
            if numbers.null_count() < len(numbers):
                self._kind = "number"
                if numbers.dtype.is_float():
                    self._marks = replace(self._marks, met="." if self._marks.trusts_points else ",")
            return Values(numbers)
        distinct, codes = _encoded(column)
        distinct = _tidy(distinct)
        try:
            return Values(self._typed(distinct, codes), codes, self._is_factor)
        except Doubt as doubt:
            where, cell = cells.where(int(np.argmax(codes == doubt.place))), distinct[doubt.place]
            as_text = f". If the column is meant as text, use {option('factors', [self._name])}"
            raise DataError(
                f"In {cells.path}, {where}, column {self._name!r}: {cell[:60]!r} {doubt.problem}"
                f"{as_text * (doubt.is_text and self._expected is None)}."
            ) from None

    @property
    def _may_be_plain(self) -> bool:
        return not (self._is_factor or self._options.missing) and self._kind in (None, "number")

    def _stored(self, column: pl.Series, path: str) -> Values:
        """Parquet's columns have their types already."""
        if column.dtype == pl.Categorical and (declared := stored_categories(path, column.name)):
            levels, is_ordered = declared
            column = column.cast(pl.Enum(levels))
            return Values(
                _without(column, column.cast(pl.String).is_in(self._options.missing)), None, False, is_ordered
            )
        if self._options.missing and (column.dtype == pl.String or column.dtype.is_numeric()):
            column = _without(column, self._is_declared_missing(column.cast(pl.String)))
        if (
            not self._is_factor
            or column.dtype == pl.Enum
            or column.dtype.is_nested()
            or column.dtype == pl.Binary
        ):
            return Values(column)
        distinct = column.unique().drop_nulls()
        labels = pl.Series([level_name(one) if one == one else None for one in distinct], dtype=pl.String)
        return Values(
            column.replace_strict(distinct, labels, default=None, return_dtype=pl.String), None, True
        )

    def _plain(self, column: pl.Series) -> pl.Series | None:
        """The quick way with a column of bare numbers and missing values."""
        if not self._may_be_plain:
            return None
        for cells in (column.head(100), column)[len(column) <= 100 :]:
            if self._marks.trusts_commas and not cells.str.contains(".", literal=True).any():
                cells = cells.str.replace(",", ".", literal=True)
            elif not self._marks.trusts_points:
                return None
            numbers = plain_numbers(cells)
            failed = cells.filter(numbers.is_null()) if numbers.null_count() > cells.null_count() else None
            if failed is not None and not failed.is_in(spellings.MISSING).all():
                return None
        return numbers if numbers.is_finite().any() else None

    def _is_declared_missing(self, cells: pl.Series) -> pl.Series:
        declared = pl.Series(self._options.missing, dtype=pl.String)
        # -99 also stands for -99.0.
        own, codes = (
            cast(text.str.replace(self._marks.decimal, ".", literal=True), pl.Float64)
            for text in (cells, declared)
        )
        return cells.is_in(declared.to_list()) | own.is_in(codes.drop_nulls().to_list())

    def _typed(self, cells: pl.Series, codes: Ints) -> pl.Series:
        """The value of each distinct cell."""
        cells = _without(cells, cells == "")
        if self._options.missing:
            cells = _without(cells, self._is_declared_missing(cells))
        if (place := first(cells.str.contains(spellings.EXCEL_ERROR))) is not None:
            remedy = option("missing", [*self._options.missing, cells[place]])
            raise Doubt(
                place, f"is a spreadsheet's error. Mend the cell, or take it as missing with {remedy}"
            )
        absent = [word for word in spellings.MISSING if word not in self._known_levels]
        words = cells if self._options.keep_na else _without(cells, cells.is_in(absent))
        if self._is_factor:
            return self._levels(words)
        if words.null_count() == len(words):
            return words.cast(pl.Float64)
        present = _without(cells, cells.str.to_lowercase().is_in(spellings.MISSING_NUMBER))
        fits = matches(present)
        forms = {"number": fits["."] | fits[","], "date": present.str.contains(DATE)}
        forms["logical"] = present.str.contains("(?i)^(true|false)$")
        kind = self._kind or self._likely_kind(present, forms, codes)
        if kind == "text":
            if self._kind and (late := self._likely_kind(present, forms, codes)) != "text":
                raise Doubt(
                    first(forms[late]) or 0,
                    f"is {_NOUNS[late]}, but earlier rows hold text. Mend the column",
                    is_text=True,
                )
            self._kind = kind
            return self._levels(words)
        if (place := first(~forms[kind])) is not None:
            others = present.filter(~forms[kind]).unique(maintain_order=True).to_list()
            more = f" (nor {listing(map(repr, others[1:]), 4)})" * (len(others) > 1)
            reason = "the model expects" if self._expected else "other cells are"
            remedy = option("missing", [*self._options.missing, *others[:5]])
            raise Doubt(
                place,
                f"is not {_NOUNS[kind]}{more}, as {reason}. Mend it, or take it as missing with {remedy}",
                is_text=True,
            )
        self._kind = kind
        if kind == "logical":
            return present.str.to_lowercase() == "true"
        if kind == "date":
            dates, self._order = to_dates(present, self._order)
            return dates
        if mark := find_mark(present, fits, self._marks):
            self._marks = replace(self._marks, met=mark)
        return to_numbers(present, mark or ".")

    def _likely_kind(self, cells: pl.Series, forms: dict[str, pl.Series], codes: Ints) -> str:
        count = len(cells) - cells.null_count()
        for kind, fits in forms.items():
            if not fits.any():
                continue
            if fits.all():
                return kind
            times = pl.Series(np.bincount(codes, minlength=len(cells)))
            is_usual = times.filter(fits).sum() >= times.filter(~fits).sum() or 2 * fits.sum() > count
            if is_usual and kind != "logical":
                return kind
        if self._expected:
            return self._expected
        # A few doses such as "5 mg" are levels, but hundreds of prices are not.
        is_amount = cells.str.contains(spellings.AMOUNT)
        if is_amount.sum() >= 0.9 * count and (count > 20 or cells.str.contains("[$€£¥₹]").all()) and count:
            place = first(is_amount & ~forms["number"]) or 0
            raise Doubt(place, "is a number with a unit or a sign attached. Write bare numbers", is_text=True)
        return "text"

    def _levels(self, cells: pl.Series) -> pl.Series:
        # A fitted model judges new levels itself.
        if self._options.case == "keep" or (self._expected and not self._options.case):
            return cells
        # The model's own spellings come first, and stay as they are.
        known = pl.Series(self._known_levels, dtype=pl.String)
        every = pl.concat([known, cells])
        keys = every.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"\s+", " ")
        pairs = zip(keys.str.replace(r"(\w)\.$", "$1").to_list(), every.to_list(), strict=True)
        usual = pl.Series([self._spellings.setdefault(*pair) for pair in pairs], dtype=pl.String)[
            len(known) :
        ]
        if len(known):
            usual = cells.zip_with(cells.is_in(self._known_levels).fill_null(False), usual)
        if self._options.case is None and (place := first(usual != cells)) is not None:
            raise Doubt(
                place,
                f"differs from {usual[place]!r} only by case, spacing or a full stop. Use "
                f"{option('case', 'merge')} to make them one level, or {option('case', 'keep')} to keep both",
            )
        return usual
