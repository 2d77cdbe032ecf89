"""Gives one column its type. A reader remembers what it has met, so a file's parts are all read alike."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from betahat.data.collation import collation_key
from betahat.data.columns import Column, read_column
from betahat.data.factor import FIRST_ROWS, Factor, level_name
from betahat.data.files import spellings
from betahat.data.files.cells import AmbiguousCell, Cells, Labels, first
from betahat.data.files.dates import CLOCK, DATE, to_dates, to_times
from betahat.data.files.numbers import (
    Marks,
    cast,
    find_mark,
    matches,
    plain_numbers,
    refuse_lists,
    to_numbers,
    without_units,
)
from betahat.data.files.options import Known, ReadOptions, option
from betahat.data.files.parquet import stored_labels
from betahat.errors import DataError, listing, spelled
from betahat.support.arrays import Array, Ints

# The most rows of labels or units that are looked for below a header.
_LABEL_ROWS = 5
_NOUNS = {"number": "a number", "date": "a date", "time": "a time", "logical": "TRUE or FALSE"}


def _as_array(numbers: pl.Series) -> Array:
    """NumPy joins the parser's pieces in half the time that polars takes."""
    pieces = [piece.to_numpy() for piece in numbers.get_chunks() or [numbers]]
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


class Values(NamedTuple):
    """A typed column, held as its distinct values if there are `codes` that pick from them."""

    values: pl.Series
    codes: Ints | None = None
    is_declared_factor: bool = False
    is_ordered: bool = False
    # For timestamps that were written with offsets from UTC, what `zone_of` needs.
    offsets: pl.DataFrame | None = None

    def series(self) -> pl.Series:
        values = self.values if self.codes is None else self.values.gather(self.codes)
        return values.fill_nan(None) if values.dtype.is_float() else values

    def column(self, name: str) -> Column:
        is_bare = self.values.dtype in (pl.Float64, pl.Int64) and not self.values.has_nulls()
        column = _as_array(self.values) if is_bare else read_column(self.values, name, private=True)
        if self.is_ordered and isinstance(column, Factor):
            return replace(column, kind="ordered")
        if self.is_declared_factor and isinstance(column, Factor):
            # The user has said that it is meant, so it must not be questioned for holding numbers.
            as_numbers = cast(pl.Series(column.levels, dtype=pl.String), pl.Float64)
            numbers = dict(zip(column.levels, as_numbers, strict=True))
            key = collation_key if None in numbers.values() else numbers.__getitem__
            column = replace(column.with_levels(tuple(sorted(column.levels, key=key))), kind="factor")
        if self.codes is None:
            return column
        # With narrow codes, `take` is several times as fast as indexing.
        if isinstance(column, Factor):
            return replace(column, codes=column.codes.take(self.codes))
        return column.take(self.codes)


def _encoded(cells: pl.Series) -> tuple[pl.Series, Ints]:
    """The distinct cells in order of appearance, and each row's place among them."""
    cells = cells.fill_null("") if cells.has_nulls() else cells
    for seen in (cells.head(FIRST_ROWS), cells):
        distinct = seen.unique(maintain_order=True)
        if len(distinct) < FIRST_ROWS // 2 or seen is cells:
            coded = cast(cells, pl.Enum(distinct))
            if not coded.has_nulls():
                break
    return distinct, _as_array(coded.to_physical())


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
        self._is_number = self._expected == "number" or (known is None and name in options.numbers)
        # The first cells that have values fix these for the rest of the file.
        self._kind: str | None = None
        self._unit: str | None = None
        self._order: str | None = options.dates
        self._offsets: pl.DataFrame | None = None

    def read(self, cells: Cells) -> Values:
        found = self._values(cells)
        if self._expected is None:
            return found
        dtype = found.values.dtype
        # The model's clock judges times of day and durations.
        kind = "date" if dtype in (pl.Date, pl.Datetime) else "time" if dtype.is_temporal() else "number"
        if {kind, self._expected} == {"number", "date"} and (
            place := first(found.series().is_not_null())
        ) is not None:
            raise DataError(
                f"In {cells.path}, {cells.where(place)}, column {self._name!r}: "
                f"'{cells.written[place, self._place]}' is not {_NOUNS[self._expected]}, "
                "as the model expects." + " Write dates as in 2024-01-31." * (self._expected == "date")
            )
        return found

    def _values(self, cells: Cells) -> Values:
        column = cells.rows.to_series(self._place)
        if column.dtype != pl.String and not (self._may_be_plain and self._marks.trusts_points):
            column = cells.written.to_series(self._place)
        if cells.has_types and not (
            column.dtype == pl.String and (self._is_number or self._expected == "date")
        ):
            return self._stored(column, cells)
        if cells.format == "excel" and not (self._expected or self._is_number or self._is_factor):
            self._check_digits_as_text(column, cells)
        numbers = column if column.dtype != pl.String else self._plain(column)
        if numbers is not None:
            if numbers.null_count() < len(numbers):
                self._kind, self._unit = "number", self._unit or ""
                if numbers.dtype.is_float():
                    self._marks = replace(self._marks, met="." if self._marks.trusts_points else ",")
            return Values(numbers)
        distinct, codes = _encoded(column)
        distinct = _tidy(distinct)
        try:
            return Values(self._typed(distinct, codes, cells), codes, self._is_factor, offsets=self._offsets)
        except AmbiguousCell as ambiguous:
            where, cell = cells.where(int(np.argmax(codes == ambiguous.place))), distinct[ambiguous.place]
            as_text = f". If the column is meant as text, use {option('factors', [self._name])}"
            raise DataError(
                f"In {cells.path}, {where}, column {self._name!r}: {cell[:60]!r} {ambiguous.problem}"
                f"{as_text * (ambiguous.is_text and self._expected is None)}."
            ) from None

    @property
    def _may_be_plain(self) -> bool:
        is_special = self._is_factor or self._options.missing or self._unit == "%"
        return not is_special and self._kind in (None, "number")

    def _check_digits_as_text(self, column: pl.Series, cells: Cells) -> None:
        """In a sheet, digits that are stored as text are codes such as postcodes, or numbers pasted badly."""
        digits = column.filter(column.str.contains("^[0-9]+$"))
        if digits.str.contains("^0.").any():
            self._is_factor = True
            return
        is_whole = len(digits) == column.str.contains("[0-9]").sum() > column.count() / 2
        if is_whole and self._place in cells.text_columns:
            raise DataError(
                f"In {cells.path}, column {self._name!r} has digits stored as text, such as {digits[0]!r}. "
                f"Use {option('factors', [self._name])} if they are codes, "
                f"or {option('numbers', [self._name])} if they are numbers."
            )

    def _labelled(self, column: pl.Series, labels: Labels, path: str) -> Values | None:
        """None if the values are to be taken as they are."""
        values = column.cast(pl.String) if column.dtype == pl.Categorical else column
        occurring = [value for value in values.unique().drop_nulls().sort() if value == value]
        bare = [value for value in occurring if value not in labels.by_value]
        named = [value for value in occurring if value in labels.by_value]
        if self._is_number or (bare and not named):
            return None
        absent = self._options.missing
        if bare and all(labels.by_value[value] in absent for value in named):
            return Values(_without(column, column.is_in(named).fill_null(False)))
        if bare and column.dtype.is_numeric() and not self._is_factor:
            raise DataError(
                f"In {path}, column {self._name!r} has a label for {level_name(named[0])} "
                f"({labels.by_value[named[0]]!r}) but none for {level_name(bare[0])}. Use "
                f"{option('factors', [self._name])} for levels, or {option('numbers', [self._name])} for "
                f"numbers. Name any codes that mean no answer with {spelled('missing')}."
            )
        every = labels.by_value
        if bare:
            every = {value: every.get(value, level_name(value)) for value in occurring}
        levels = pl.Enum(list(dict.fromkeys(label for label in every.values() if label not in absent)))
        distinct = pl.Series(occurring, dtype=values.dtype)
        names = pl.Series([every[value] for value in occurring], dtype=pl.String)
        found = values.replace_strict(distinct, names, default=None, return_dtype=pl.String)
        return Values(found.cast(levels, strict=False), is_ordered=labels.is_ordered)

    def _stored(self, column: pl.Series, cells: Cells) -> Values:
        """A column that has its type already."""
        is_parquet = cells.format == "parquet"
        labels = stored_labels(cells.path, column) if is_parquet else cells.labels.get(column.name)
        if self._options.missing and (column.dtype == pl.String or column.dtype.is_numeric()):
            column = _without(column, self._is_declared_missing(column.cast(pl.String)))
        if labels and (found := self._labelled(column, labels, cells.path)):
            return found
        if not self._is_factor or column.dtype in (pl.Enum, pl.Binary) or column.dtype.is_nested():
            return Values(column)
        distinct = column.unique().drop_nulls()
        names = pl.Series([level_name(one) if one == one else None for one in distinct], dtype=pl.String)
        return Values(
            column.replace_strict(distinct, names, default=None, return_dtype=pl.String), None, True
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
        numbers, codes = (
            cast(text.str.replace(self._marks.decimal, ".", literal=True), pl.Float64)
            for text in (cells, declared)
        )
        return cells.is_in(declared.to_list()) | numbers.is_in(codes.drop_nulls().to_list())

    def _typed(self, cells: pl.Series, codes: Ints, source: Cells) -> pl.Series:
        """The value of each distinct cell."""
        has_blanks = (is_blank := cells == "").any()
        cells = _without(cells, is_blank)
        if self._options.missing:
            cells = _without(cells, self._is_declared_missing(cells))
        if (place := first(cells.str.contains(spellings.EXCEL_ERROR))) is not None:
            remedy = option("missing", [*self._options.missing, cells[place]])
            raise AmbiguousCell(
                place, f"is a spreadsheet's error. Mend the cell, or take it as missing with {remedy}"
            )
        absent = [word for word in spellings.MISSING if word not in self._known_levels]
        words = cells if self._options.keep_na else _without(cells, cells.is_in(absent))
        if self._is_factor:
            return self._levels(words, cells, has_blanks)
        if words.null_count() == len(words):
            return words.cast(pl.Float64)
        may_be_text = self._kind in (None, "text") and not (self._expected or self._is_number)
        if may_be_text and not cells.str.contains(spellings.SIGN_OF_VALUE).any():
            self._kind = "text"
            return self._levels(words, cells, has_blanks)
        lower = cells.str.to_lowercase()
        is_nothing = lower.is_in(spellings.NOTHING)
        present = _without(cells, lower.is_in(spellings.MISSING_NUMBER) | is_nothing)
        has_units = present.str.contains(spellings.IS_AMOUNT).any()
        bare = without_units(present) if has_units else present
        fits = matches(bare)
        forms = {"number": fits["."] | fits[","], "date": present.str.contains(DATE)}
        forms["logical"] = present.str.contains("(?i)^(true|false)$")
        # Ratios and dilutions are written 1:10.
        if self._kind == "time" or not present.str.contains("^1:[0-9]+$").all():
            forms["time"] = present.str.contains(CLOCK)
        kind = self._kind or self._likely_kind(present, forms, codes)
        if kind == "text":
            if self._kind and (late := self._likely_kind(present, forms, codes)) != "text":
                raise AmbiguousCell(
                    first(forms[late]) or 0,
                    f"is {_NOUNS[late]}, but earlier rows hold text. Mend the column",
                    is_text=True,
                )
            self._kind = kind
            return self._levels(words, cells, has_blanks)
        if (place := first(~forms[kind])) is not None:
            raise AmbiguousCell(
                place, self._odd_cells_message(present, ~forms[kind], kind, codes, source), is_text=True
            )
        self._kind = kind
        if kind == "logical":
            return present.str.to_lowercase() == "true"
        if kind == "date":
            dates, self._order, self._offsets = to_dates(present, self._order)
            return dates
        if kind == "time":
            return to_times(present)
        if (place := first(is_nothing)) is not None:
            remedy = option("missing", [*self._options.missing, cells[place]])
            raise AmbiguousCell(
                place, f"may be zero or missing. Write 0 for zero or, if it is missing, use {remedy}"
            )
        refuse_lists(present, self._marks)
        if has_units or self._unit == "%":
            self._settle_unit(present, bare)
        marks = self._marks
        # Where these signs come first, as in $1,200, commas group digits.
        has_sign_first = has_units and present.str.contains("^[-(]?[$£¥₹]").any()
        if has_sign_first and "," not in marks.seen and fits["."].all():
            marks = replace(marks, given=marks.given or ("." if marks.trusts_points else None))
        if mark := find_mark(bare, fits, marks):
            self._marks = replace(self._marks, met=mark)
        return to_numbers(bare, mark or ".", is_percent=self._unit == "%")

    def _settle_unit(self, cells: pl.Series, bare: pl.Series) -> None:
        """A column has one currency. And 5 beside 10% may be 5% or 500%."""
        units = _without(
            cells.str.extract(spellings.UNIT, 0).fill_null(""), ~bare.str.contains("[1-9]").fill_null(False)
        )
        for unit in units.drop_nulls().unique(maintain_order=True):
            both = {unit, self._unit or ""}
            if self._unit is not None and len(both) > 1 and ("%" in both or "" not in both):
                others = f"are in {self._unit}" if self._unit else "have no unit"
                problem = f"is among cells that {others}. Give them all one unit"
                raise AmbiguousCell(first(units == unit) or 0, problem, is_text=True)
            self._unit = self._unit or unit

    def _odd_cells_message(
        self, cells: pl.Series, is_odd: pl.Series, kind: str, codes: Ints, source: Cells
    ) -> str:
        """What is wrong with the cells that do not suit the column, and a remedy that loses no value."""
        others = cells.filter(is_odd).unique(maintain_order=True)
        more = f" (nor {listing(map(repr, others[1:]), 4)})" * (len(others) > 1)
        reason = "the model expects" if self._expected else "other cells are"
        problem = f"is not {_NOUNS[kind]}{more}, as {reason}"
        top = int(np.flatnonzero(is_odd.fill_null(False).to_numpy()[codes])[-1]) + 1
        is_at_top = not (self._kind or source.has_types) and top <= min(_LABEL_ROWS, source.height - 1)
        # Rows of labels have no number in any column.
        if is_at_top and not any(
            spellings.marks_of(str(cell).strip()) for row in source.rows.head(top).rows() for cell in row
        ):
            remedy = option("skip_after_header", self._options.skip_after_header + source.rows_above(top))
            return f"{problem}. If labels or units lie below the header, use {remedy}"
        if kind == "number" and others.str.contains(r"\d").any():
            return f"{problem}. Write bare numbers: leaving out flagged or censored values would bias a fit"
        remedy = option("missing", [*self._options.missing, *others[:5]])
        return f"{problem}. Mend it or, if it means that the value is unknown, use {remedy}"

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
        if self._expected or self._is_number:
            return self._expected or "number"
        # A few doses such as "5 mg" are levels, but hundreds of weights are not.
        is_amount = cells.str.contains(spellings.MEASURE)
        if is_amount.sum() >= 0.9 * count and count > 20:
            place = first(is_amount & ~forms["number"]) or 0
            raise AmbiguousCell(
                place, "is a number with a unit or a sign attached. Write bare numbers", is_text=True
            )
        return "text"

    def _refuse_level_na(self, levels: pl.Series, written: pl.Series, has_blanks: bool) -> None:
        """NA is also North America and Namibia."""
        dropped = written.filter(levels.is_null()).drop_nulls().to_list()
        if self._expected or "NA" not in dropped:
            return
        if has_blanks and set(dropped) == {"NA"} and levels.count():
            why = "other missing cells are empty"
        elif 2 * levels.str.contains("^[A-Z]{2,5}$").sum() > levels.count():
            why = "other levels are codes like it"
        else:
            return
        raise AmbiguousCell(
            first(written == "NA") or 0,
            f"may be a level, since {why}. Use {option('keep_na', True)} if it is, "
            f"or {option('missing', [*self._options.missing, 'NA'])} if it is missing",
        )

    def _levels(self, cells: pl.Series, written: pl.Series, has_blanks: bool) -> pl.Series:
        self._refuse_level_na(cells, written, has_blanks)
        # A fitted model judges new levels itself.
        if self._options.case == "keep" or (self._expected and not self._options.case):
            return cells
        # The model's own spellings come first, and stay as they are.
        known = pl.Series(self._known_levels, dtype=pl.String)
        every = pl.concat([known, cells])
        keys = every.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"\s+", " ")
        pairs = zip(keys.str.replace(r"(\w)\.$", "$1").to_list(), every.to_list(), strict=True)
        usual = pl.Series(
            [self._spellings.setdefault(*pair) for pair in pairs][len(known) :], dtype=pl.String
        )
        if len(known):
            usual = cells.zip_with(cells.is_in(self._known_levels).fill_null(False), usual)
        if self._options.case is None and (place := first(usual != cells)) is not None:
            raise AmbiguousCell(
                place,
                f"differs from {usual[place]!r} only by case, spacing or a full stop. Use "
                f"{option('case', 'merge')} to make them one level, or {option('case', 'keep')} to keep both",
            )
        return usual
