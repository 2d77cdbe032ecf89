"""Turns rows of a model frame into blocks of the model matrix, keeping factors and splines sparse.

A term with a spline or a many-levelled factor gets a sparse `Part` of the block (see linalg/block.py).
The raw values of a factor or spline sum to one in each row, so the part of `ns(x):g` also holds `ns(x)`
and `g`: its variables are the *host*, and the terms that it serves are the *guests*.
Every block has one more dense column than the model, for the response.
"""

from collections.abc import Mapping, Sequence
from functools import partial, reduce
from math import prod
from typing import Any

import numpy as np

from betahat.design.contrasts import Entries, contrast
from betahat.design.design import Coded, Design
from betahat.design.frame import Frame
from betahat.design.variables import Encodable, Variable
from betahat.errors import BetahatError
from betahat.linalg.block import Block, Cells, Layout, Part, row_products
from betahat.linalg.recoding import Recoding
from betahat.support import parallel
from betahat.support.arrays import Floats, Ints

# BLAS handles this many columns of a factor faster than a part would.
_MOST_DENSE_COLUMNS = 4
_MOST_DENSE_MIXING = 100_000
_MOST_TABLE_ENTRIES = 200_000_000
# A chunk of about this many numbers stays in cache, yet is long enough for threads not to queue
# for the interpreter lock. It depends on the model alone, so results do not depend on the machine.
_CHUNK_NUMBERS, _DENSE_CHUNK_NUMBERS = 900_000, 450_000
_CHUNK_ROWS = (2_048, 32_768)


def _is_narrow(term: Sequence[Coded]) -> bool:
    has_spline = any(member.variable.levels is None and member.variable.is_sparse for member in term)
    return not has_spline and prod(len(member.suffixes) for member in term) <= _MOST_DENSE_COLUMNS


def _mixing(variable: Variable, coded: Coded | None) -> Entries:
    """From a variable's raw values to its columns in a term, or to a 1 if the term lacks it."""
    return (
        Entries.of(np.ones((prod(variable.extent), 1))) if coded is None else variable.mixing(coded.contrast)
    )


def _make_part(
    host: Sequence[Variable],
    guests: Mapping[range, Sequence[Coded]],
    picks: Mapping[range, Ints],
    intercept: bool,
) -> Part:
    """The part whose raw values are the products of `host`'s, the first variable varying fastest."""
    cells, values = (prod(sizes) for sizes in zip(*(variable.extent for variable in host), strict=True))
    columns = np.array([column for span in guests for column in span])
    mixing = partial(_part_mixing, host, guests, picks, cells, values)
    if intercept and len(host) == 1 and cells * len(columns) > _MOST_DENSE_MIXING:
        ((member,), *_) = guests.values()
        if host[0].levels and member.contrast in ("sum", "helmert") and len(columns) == cells - 1:
            # Helmert's mixing takes the square of the levels, and a recoded fit does without it.
            return Part(cells, values, columns, mixing, Recoding(columns, member.contrast == "helmert"))
    return Part(cells, values, columns, mixing())


def _part_mixing(
    host: Sequence[Variable],
    guests: Mapping[range, Sequence[Coded]],
    picks: Mapping[range, Ints],
    cells: int,
    values: int,
) -> Any:
    pieces, width = [], 0
    for columns, term in guests.items():
        members = {member.variable.label: member for member in term}
        row, column, amount = np.zeros(1, np.intp), np.zeros(1, np.intp), np.ones(1)
        cell_step, value_step, column_step = values, 1, 1
        for variable in host:
            its_cells, its_values = variable.extent
            entries = _mixing(variable, members.get(variable.label))
            its_row = entries.rows // its_values * cell_step + entries.rows % its_values * value_step
            row = (row + its_row[:, None]).ravel()
            column = (column + column_step * entries.columns[:, None]).ravel()
            amount = (amount * entries.values[:, None]).ravel()
            cell_step, value_step = cell_step * its_cells, value_step * its_values
            column_step *= entries.shape[1]
        if columns in picks:
            kept = np.isin(column, picks[columns])
            row, column, amount = row[kept], np.searchsorted(picks[columns], column[kept]), amount[kept]
        pieces.append((row, width + column, amount))
        width += len(columns)
    row, column, amount = map(np.concatenate, zip(*pieces, strict=True))
    entries = Entries(row, column, amount, (cells * values, width))
    if prod(entries.shape) <= max(_MOST_DENSE_MIXING, 8 * len(amount)):
        return entries.toarray()
    from scipy.sparse import csr_array

    return csr_array((amount, (row, column)), shape=entries.shape)


class Encoder:
    def __init__(self, design: Design) -> None:
        spans = [range(*design.bounds[place : place + 2]) for place in range(len(design.coded))]
        picks = {spans[place]: pick for place, pick in design.picks.items()}
        hosts: dict[tuple[Variable, ...], dict[range, Sequence[Coded]]] = {}
        dense: dict[range, Sequence[Coded]] = {}
        for columns, term in zip(reversed(spans), reversed(design.coded), strict=True):
            variables = tuple(member.variable for member in term)
            if not any(variable.is_sparse for variable in variables):
                dense[columns] = term
            elif host := next((host for host in hosts if self._can_host(host, variables)), None):
                hosts[host][columns] = term
            elif _is_narrow(term):
                dense[columns] = term
            else:
                hosts[variables] = {columns: term}

        self._intercept = design.terms.intercept
        self._hosts = sorted(hosts, key=lambda host: prod(variable.extent[1] for variable in host))
        self._dense = [
            ([self._dense_member(member) for member in term], picks.get(columns, slice(None)))
            for columns, term in reversed(dense.items())
        ]
        # Where each term is one column of numbers, encoding only copies them.
        copied = [term[0].variable for term in design.coded if len(term) == 1]
        is_copy = len(copied) == len(spans) and not picks and all(one.is_one_number for one in copied)
        self._copied = [variable.label for variable in copied] if is_copy else None
        dense_columns = [0] * self._intercept + [c for columns in reversed(dense) for c in columns]
        self._check_size(len(dense_columns))
        parts = tuple(_make_part(host, hosts[host], picks, self._intercept) for host in self._hosts)
        self.layout = Layout(design.width + 1, np.array([*dense_columns, design.width]), parts)
        numbers = self.layout.numbers_per_row
        rows = (_CHUNK_NUMBERS if parts else _DENSE_CHUNK_NUMBERS) // numbers
        rows = min(max(rows, _CHUNK_ROWS[0]), _CHUNK_ROWS[1])
        # Clearing and adding a chunk's tables should cost less than filling them.
        self._chunk_rows = max(rows, self.layout.table_size // numbers)

    @staticmethod
    def _can_host(host: tuple[Variable, ...], variables: tuple[Variable, ...]) -> bool:
        return set(variables) <= set(host) and all(
            variable.sums_to_one for variable in host if variable not in variables
        )

    @staticmethod
    def _dense_member(member: Coded) -> tuple[Variable, Floats | None]:
        levels = member.variable.levels
        return member.variable, None if levels is None else contrast(member.contrast, len(levels)).toarray().T

    def _check_size(self, dense: int) -> None:
        sizes = [prod(prod(variable.extent) for variable in host) for host in self._hosts]
        values = [prod(variable.extent[1] for variable in host) for host in self._hosts]
        entries = (sum(sizes) ** 2 - sum(size**2 for size in sizes)) // 2
        entries += sum(size * (dense + count) for size, count in zip(sizes, values, strict=True))
        if entries > _MOST_TABLE_ENTRIES:
            raise BetahatError(
                f"The model is too wide for memory: its splines and factors need {entries:,} sums, "
                f"and the limit is {_MOST_TABLE_ENTRIES:,}. Use fewer knots, or merge levels."
            )

    def chunks(self, rows: int, size: int = 0) -> list[slice]:
        return parallel.runs(rows, max(self._chunk_rows, size))

    def encode(self, frame: Frame, rows: slice, response: Floats | None = None) -> Block:
        """The model's columns for a run of the frame's rows, and `response` or zeros after them."""
        picked, count = frame.in_table(rows), rows.stop - rows.start
        if self._copied is not None:
            dense = np.empty((self.layout.width, count))
            dense[0] = 1.0
            for place, label in enumerate(self._copied, self._intercept):
                x = frame.sources[label]
                dense[place] = x[..., picked] if isinstance(picked, slice) else x.take(picked, axis=-1)
            dense[-1] = 0.0 if response is None else response
            return Block(self.layout, dense, ())
        located: dict[Variable, tuple[Ints | None, Floats | None]] = {}

        def source_of(label: str) -> Encodable:
            source = frame.sources[label]
            return source[..., picked] if isinstance(picked, slice) else source.take(picked, axis=-1)

        def raw(variable: Variable) -> tuple[Ints | None, Floats | None]:
            if variable not in located:
                located[variable] = variable.located(source_of)
            return located[variable]

        def columns(variable: Variable, coding: Floats | None) -> Floats:
            codes, values = raw(variable)
            return values if coding is None else coding.take(codes, axis=1)  # type: ignore[arg-type,return-value]

        pieces = [np.ones((1, count))] * self._intercept
        pieces += [row_products([columns(*member) for member in term])[pick] for term, pick in self._dense]
        pieces.append(np.zeros((1, count)) if response is None else response[None])
        dense = np.concatenate(pieces)

        cells = []
        for host, part in zip(self._hosts, self.layout.parts, strict=True):
            starts, step = [], part.values
            for variable in host:
                if (codes := raw(variable)[0]) is not None:
                    starts.append(np.multiply(codes, step, dtype=np.intp))
                    step *= variable.extent[0]
            factors = [values for variable in host if (values := raw(variable)[1]) is not None]
            values = np.ascontiguousarray(row_products(factors)) if factors else np.ones((1, count))
            cells.append(Cells(reduce(np.add, starts), values))
        return Block(self.layout, np.ascontiguousarray(dense), tuple(cells))
