"""Some rows of a model matrix, in a form that leaves out the zeros.

Numeric columns are dense. A factor, a spline or a product of them is a *part*: each row falls in
one cell (a level, or the interval between two knots) and has a few values there. The part's model
columns are fixed combinations of those raw values, so the combining is done once on the small
sums, never on the rows. Arrays hold a row of the model matrix in each of their columns.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from betahat.linalg.absorbed import Absorbed
from betahat.linalg.gram import gram_of, weighted_gram, weighted_rows
from betahat.linalg.kernels import add_bilinear, add_linear, add_products, add_to_cells
from betahat.linalg.recoding import Recoding
from betahat.support.arrays import Array, Floats, Ints
from betahat.support.lazy import cached_property

# Up to this many multiplications, BLAS takes less time over a block's zeros than it takes to skip them.
_FEW_PRODUCTS = 2_000_000


@dataclass(frozen=True, eq=False)
class Part:
    """The sparse columns of a factor, a spline or a product of them. `mixing` makes them of raw values."""

    cells: int
    values: int
    columns: Ints
    # (cells * values) × columns: an array, or a SciPy sparse array when it is large, or a function
    # that makes one.
    source: Any
    recoding: Recoding | None = None

    @cached_property
    def mixing(self) -> Any:
        return self.source() if callable(self.source) else self.source

    @property
    def size(self) -> int:
        return self.cells * self.values

    @cached_property
    def transposed(self) -> Any:
        return self.mixing.T

    @cached_property
    def _squared(self) -> Any:
        return self.transposed**2

    def mix(self, table: Floats) -> Floats:
        """Sums by the model's columns, from rows of sums by the raw ones."""
        return self.recoding.sums(table) if self.recoding else table @ self.mixing

    def unmix(self, coefficients: Floats) -> Floats:
        """The transpose of mixing · coefficients."""
        return self.recoding.effects(coefficients.T) if self.recoding else (self.mixing @ coefficients).T

    def squares(self, blocks: Floats) -> Floats:
        """The diagonal of `mix_diagonal`, but for the products of a cell's different values."""
        return np.asarray(self._squared @ blocks.diagonal(0, 1, 2).ravel())

    def mix_diagonal(self, blocks: Floats) -> Floats:
        """mixing' D mixing, for the block-diagonal D that has one of `blocks` for each cell."""
        if isinstance(self.mixing, np.ndarray):
            scaled = blocks @ self.mixing.reshape(self.cells, self.values, len(self.columns))
            return np.asarray(self.mixing.T @ scaled.reshape(self.mixing.shape))
        from scipy.sparse import bsr_array

        diagonal = bsr_array((blocks, np.arange(self.cells), np.arange(self.cells + 1))).tocsr()
        return np.asarray((self.mixing.T @ diagonal @ self.mixing).toarray())

    def unmix_diagonal(self, matrix: Floats) -> Floats:
        """The blocks on the diagonal of mixing · matrix · mixing'."""
        half = self.mixing @ matrix
        rows = [slice(value, None, self.values) for value in range(self.values)]
        blocks = np.array([[(self.mixing[a] * half[b]).sum(axis=1) for b in rows] for a in rows])
        return np.ascontiguousarray(blocks.transpose(2, 0, 1))


@dataclass(frozen=True, eq=False)
class Layout:
    """Where the dense rows and the parts of a block sit among the model's `width` columns."""

    width: int
    # In rising order, so the response comes last.
    dense: Ints
    # By rising number of values, so that the later of two fills the vector registers best.
    parts: tuple[Part, ...]

    def dense_first(self, part: Part) -> bool:
        """Whether the part's values, rather than the dense ones, should fill the vector registers."""
        return part.values % 4 == 0 and len(self.dense) % 4 != 0

    @cached_property
    def numbers_per_row(self) -> int:
        return len(self.dense) + sum(part.values + 1 for part in self.parts)

    @property
    def table_size(self) -> int:
        """How many numbers the sums over the parts take."""
        crossed = sum(one.size * other.size for one, other in combinations(self.parts, 2))
        return crossed + sum(part.size * (part.values + len(self.dense)) for part in self.parts)

    def for_rows(self, count: int) -> "Layout":
        """Itself or, for few rows, the layout in which every column is dense."""
        raw = sum(part.size for part in self.parts)
        if not raw or count * self.width * (self.width + raw) > _FEW_PRODUCTS or self.absorbable:
            return self
        return Layout(self.width, np.arange(self.width), ())

    @cached_property
    def absorbable(self) -> Part | None:
        """The widest large factor whose columns share no row, which `Absorbed` can eliminate first."""
        factors = (part for part in self.parts if part.values == 1 and not part.recoding)
        large = (part for part in factors if not isinstance(part.mixing, np.ndarray))
        disjoint = (part for part in large if np.diff(part.mixing.indptr).max() <= 1)
        return max(disjoint, key=lambda part: len(part.columns), default=None)

    @cached_property
    def recoding(self) -> Recoding | None:
        """If no factor is absorbable, that of the widest which would be so in treatment coding."""
        found = [part.recoding for part in self.parts if part.recoding]
        return max(found, key=lambda one: one.levels) if found and not self.absorbable else None

    @cached_property
    def recoded(self) -> "Layout":
        """With that factor in treatment coding."""
        from scipy.sparse import eye_array

        parts = (
            Part(part.cells, 1, part.columns, eye_array(part.cells, part.cells - 1, k=-1, format="csr"))
            if part.recoding and part.recoding is self.recoding
            else part
            for part in self.parts
        )
        return Layout(self.width, self.dense, tuple(parts))

    def _gram_blocks(
        self, moments: Sequence[Floats], apart: Part | None
    ) -> Iterator[tuple[Ints, Ints, Floats]]:
        """Rows, columns and values on one side of the diagonal. Of `apart` with itself, only the diagonal."""
        tables = iter(moments)
        yield self.dense, self.dense, next(tables)
        for first, part in enumerate(self.parts):
            within, crossed = next(tables), next(tables)
            with_itself = part.squares(within) if part is apart else part.mix_diagonal(within)
            with_dense = part.transposed @ (crossed.T if self.dense_first(part) else crossed)
            yield part.columns, part.columns, with_itself
            yield part.columns, self.dense, with_dense
            for other in self.parts[first + 1 :]:
                yield part.columns, other.columns, part.transposed @ next(tables) @ other.mixing

    def gram(self, moments: Sequence[Floats]) -> Floats:
        """X'WX from the sums of `Block.moments`. A lone table is that already."""
        if len(moments) == 1:
            return moments[0]
        gram = np.empty((self.width, self.width))
        for rows, columns, values in self._gram_blocks(moments, None):
            gram[rows[:, None], columns], gram[columns[:, None], rows] = values, values.T
        return gram

    def compact_gram(self, moments: Sequence[Floats]) -> Floats | Absorbed:
        """The same, without the zeros of a large factor if there is one."""
        if len(moments) == 1 or (part := self.absorbable) is None:
            return self.gram(moments)
        others = np.delete(np.arange(self.width), part.columns)
        border = np.empty((len(others), self.width))
        for rows, columns, values in self._gram_blocks(moments, part):
            if values.ndim == 1:
                squares = values
            for one, other, entries in ((rows, columns, values), (columns, rows, values.T)):
                if one is not part.columns:
                    border[np.searchsorted(others, one)[:, None], other] = entries
        place = 1 + sum(1 + len(self.parts) - first for first in range(self.parts.index(part)))
        has_base = moments[place].ravel()[np.diff(part.mixing.indptr) == 0].any()
        return Absorbed(part.columns, others, squares, border, bool(has_base))

    def scale(self, moments: Sequence[Floats]) -> Floats:
        """The size against which each column's sums are rounded: its norm, had nothing cancelled in it."""
        if len(moments) == 1:
            return np.sqrt(moments[0].diagonal())
        squares = np.empty(self.width)
        squares[self.dense] = moments[0].diagonal()
        place = 1
        for first, part in enumerate(self.parts):
            squares[part.columns] = part.squares(moments[place])
            place += 1 + len(self.parts) - first
        return np.sqrt(squares)

    def quadratic_form(self, matrix: Floats | Absorbed) -> list[Floats]:
        """A symmetric matrix over the model's columns, as the tables that `Block.quadratic` reads."""
        if not self.parts and isinstance(matrix, np.ndarray) and len(matrix) == self.width:
            return [matrix.copy()]

        def entries(rows: Ints, columns: Ints) -> Floats:
            if isinstance(matrix, Absorbed):
                return matrix.entries(rows, columns)
            return matrix[rows[:, None], columns]

        tables = [entries(self.dense, self.dense)]
        for first, part in enumerate(self.parts):
            if isinstance(matrix, Absorbed) and part is self.absorbable:
                tables.append((part.mixing**2 @ matrix.level_squares)[:, None, None])
            else:
                tables.append(part.unmix_diagonal(entries(part.columns, part.columns)))
            crossed = part.mixing @ (2 * entries(part.columns, self.dense))
            tables.append(crossed.T if self.dense_first(part) else crossed)
            for other in self.parts[first + 1 :]:
                tables.append(part.mixing @ (2 * entries(part.columns, other.columns)) @ other.mixing.T)
        return [np.ascontiguousarray(table) for table in tables]


class Cells(NamedTuple):
    """A part's rows: the raw column at which each row's values start, and those values."""

    starts: Ints
    values: Floats


class _Product(NamedTuple):
    """One table of sums, and the operands that a kernel needs to address it."""

    shape: tuple[int, ...]
    starts: Ints
    step: int
    left: Floats
    right: Floats


@dataclass(frozen=True, eq=False)
class Block:
    """A run of rows of [X y]: the dense columns, and the cells and raw values of each part."""

    layout: Layout
    dense: Floats
    cells: tuple[Cells, ...]

    def __len__(self) -> int:
        return int(self.dense.shape[1])

    def moved_to(self, memory: Floats) -> "Block":
        """A copy that lives in `memory`, which has `numbers_per_row` numbers for each row."""
        free = memory.reshape(-1)

        def moved(array: Array) -> Array:
            nonlocal free
            place, free = free[: array.size].view(array.dtype)[: array.size], free[array.size :]
            place[:] = array.reshape(-1)
            return place.reshape(array.shape)

        return Block(self.layout, moved(self.dense), tuple(Cells(*map(moved, cells)) for cells in self.cells))

    def dense_if_small(self) -> "Block":
        """In `Layout.for_rows`. Its `moments` may then not be added to those of other blocks."""
        return self.laid_out(self.layout.for_rows(len(self))) if self.cells else self

    def laid_out(self, layout: Layout) -> "Block":
        """In its own layout, or in one without parts."""
        return Block(layout, self.toarray(), ()) if self.cells and not layout.parts else self

    def _products(self, weights: Floats | None, weighted_dense: Floats) -> Iterator[_Product]:
        parts, dense = self.layout.parts, len(self.dense)
        for place, (part, (starts, values)) in enumerate(zip(parts, self.cells, strict=True)):
            size = part.values
            left = values if weights is None else values * weights
            yield _Product((part.cells, size, size), starts * size, size, left, values)
            if self.layout.dense_first(part):
                yield _Product((dense, part.size), starts, part.size, weighted_dense, values)
            else:
                yield _Product((part.size, dense), starts * dense, dense, values, weighted_dense)
            for other, right in zip(parts[place + 1 :], self.cells[place + 1 :], strict=True):
                crossed = starts * other.size
                crossed += right.starts
                yield _Product((part.size, other.size), crossed, other.size, left, right.values)

    def moments(
        self, weights: Floats | None = None, score: Floats | None = None, *, signed: bool = False
    ) -> list[Floats]:
        """Weighted sums of products of the raw values. Those of several blocks add up.

        The dense columns' table comes first. Then each part has one with itself, one with the dense
        columns, and one with each later part.

        A `score` takes the place of the weighted response, and its own square is not summed.
        Weights may be negative only if `signed`.
        """
        dense, weighted = self.dense, None
        if weights is None:
            gram = gram_of(dense)
        else:
            weighted = weighted_rows(dense, weights, score) if self.cells else None
            gram = weighted_gram(dense, weights, score, signed=signed, weighted=weighted)
        moments: list[Floats] = [gram]
        if not self.cells:
            return moments
        for shape, starts, step, left, right in self._products(
            weights, dense if weighted is None else weighted
        ):
            moments.append(np.zeros(shape))
            add_products(moments[-1].reshape(-1), starts, step, left, right)
        return moments

    def quadratic(self, form: Sequence[Floats]) -> Floats:
        """x'Ax for each row x, where `form` is A from `Layout.quadratic_form`."""
        out: Floats = np.einsum("ji,ji->i", form[0] @ self.dense, self.dense)
        for table, (_, starts, step, left, right) in zip(
            form[1:], self._products(None, self.dense), strict=True
        ):
            add_bilinear(out, table.reshape(-1), starts, step, left, right)
        return out

    def dot(self, coefficients: Floats) -> Floats:
        """X b; for a matrix B, the transpose of X B."""
        if len(coefficients) == len(self.dense) and not self.cells:
            return coefficients.T @ self.dense
        return self.add_parts_dot(coefficients[self.layout.dense].T @ self.dense, coefficients)

    def add_parts_dot(self, out: Floats, coefficients: Floats) -> Floats:
        """Add the parts' share of `dot` to `out`."""
        for part, (starts, values) in zip(self.layout.parts, self.cells, strict=True):
            raw = np.ascontiguousarray(np.atleast_2d(part.unmix(coefficients[part.columns])))
            for row, table in zip(np.atleast_2d(out), raw, strict=True):
                add_linear(row, table, starts, values)
        return out

    def weighted_sums(self, amounts: Floats) -> Floats:
        """amounts @ X: for each row of `amounts`, the sum of amount × row."""
        sums = np.empty((len(amounts), self.layout.width))
        sums[:, self.layout.dense] = amounts @ self.dense.T
        for part, (starts, values) in zip(self.layout.parts, self.cells, strict=True):
            if part.size <= 4 * len(amounts):  # With many sums, BLAS beats skipping the zeros.
                table = amounts @ _raw_rows(part, starts, values).T
            else:
                table = np.zeros((len(amounts), part.size))
                add_products(table.reshape(-1), starts, part.size, np.ascontiguousarray(amounts), values)
            sums[:, part.columns] = part.mix(table)
        return sums

    def group_sums(self, amounts: Floats, groups: Ints, count: int) -> Floats:
        """The sum of amount × row over each of `count` groups of rows."""
        groups, dense = groups.astype(np.intp, copy=False), len(self.dense)
        table = np.zeros((count, dense))
        add_to_cells(table.reshape(-1), groups, amounts, self.dense)
        if not self.cells:
            return table
        sums = np.empty((count, self.layout.width))
        sums[:, self.layout.dense] = table
        for part, (starts, values) in zip(self.layout.parts, self.cells, strict=True):
            table = np.zeros((count, part.size))
            add_products(table.reshape(-1), groups * part.size + starts, part.size, amounts[None], values)
            sums[:, part.columns] = part.mix(table)
        return sums

    def toarray(self) -> Floats:
        """The rows in full."""
        matrix = np.empty((self.layout.width, len(self)))
        matrix[self.layout.dense] = self.dense
        for part, (starts, values) in zip(self.layout.parts, self.cells, strict=True):
            matrix[part.columns] = part.mixing.T @ _raw_rows(part, starts, values)
        return matrix

    def tosparse(self) -> Any:
        """The rows as a SciPy sparse array."""
        from scipy import sparse

        pieces, rows = [sparse.csr_array(self.dense)], np.arange(len(self))
        for part, (starts, values) in zip(self.layout.parts, self.cells, strict=True):
            places = (starts + np.arange(part.values)[:, None]).ravel(), np.tile(rows, part.values)
            raw = sparse.csr_array((values.ravel(), places), shape=(part.size, len(self)))
            pieces.append(sparse.csr_array(part.mixing.T) @ raw)
        order = np.argsort(np.concatenate([self.layout.dense, *(part.columns for part in self.layout.parts)]))
        return sparse.csr_array(sparse.vstack(pieces, format="csr"))[order]


def _raw_rows(part: Part, starts: Ints, values: Floats) -> Floats:
    raw = np.zeros((part.size, len(starts)))
    raw[starts + np.arange(part.values)[:, None], np.arange(len(starts))] = values
    return raw


def row_products(factors: Sequence[Floats]) -> Floats:
    """Every product of one row from each matrix, the first matrix varying fastest."""
    products = factors[0]
    for slower in factors[1:]:
        products = (slower[:, None] * products).reshape(len(slower) * len(products), products.shape[1])
    return products


def add_all(total: list[Floats], more: list[Floats]) -> list[Floats]:
    for table, addition in zip(total, more, strict=True):
        table += addition
    return total
