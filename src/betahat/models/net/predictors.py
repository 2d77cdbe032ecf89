"""The elastic net's predictors, from a formula or straight from a matrix that may be very wide or sparse."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from betahat.data.alignment import index_of, require_same_order
from betahat.data.opening import is_table
from betahat.data.table import read_matrix
from betahat.design.folds import Folds
from betahat.design.frame import leave_out, require_some_rows
from betahat.design.model import Model
from betahat.design.new_data import columns_needed, on_table, open_new, predictions
from betahat.design.preparing import prepare
from betahat.design.variations import with_constant
from betahat.errors import DataError, row_name, warn
from betahat.estimation.least_squares import model_target, part
from betahat.linalg.basis import Basis
from betahat.linalg.block import add_all
from betahat.linalg.constant import levelled
from betahat.linalg.gram import gram_of
from betahat.solvers.net.scaling import full_columns_centred
from betahat.support import parallel
from betahat.support.arrays import Array, Floats, Mask

MAX_COLUMNS = 1_000_000
MAX_DENSE_NUMBERS = 1_000_000_000
_NUMBERS_AT_ONCE = 800_000


class Moments(NamedTuple):
    """For each fold, the weighted products of the columns [1, X, y] less `shift`."""

    sums: Floats
    shift: Floats


class Predictors(ABC):
    """The columns of X. `model` has the rows, the response, the weights and any offset."""

    model: Model
    width: int

    @property
    @abstractmethod
    def names(self) -> Sequence[str]: ...

    @property
    @abstractmethod
    def is_sparse(self) -> bool:
        """Whether `matrix` gives a sparse array."""

    @abstractmethod
    def moments(self, folds: Folds | None) -> Moments: ...

    @abstractmethod
    def matrix(self) -> Any:
        """Columns × rows: an array or a CSR array, which may be the caller's table memory."""

    @abstractmethod
    def predict(
        self, newdata: Any, coefficients: Floats, mean: Callable[[Floats], Floats], unseen: str
    ) -> Any:
        """`mean` of the linear predictor in new rows, from coefficients that start with the intercept."""

    @abstractmethod
    def groups(self) -> Mapping[str, Sequence[int]]:
        """The columns that each term's label stands for."""

    @abstractmethod
    def sizes(self) -> Floats:
        """Each column's largest absolute value in a few of the rows."""

    @abstractmethod
    def on(self, model: Model) -> "Predictors":
        """The predictors in the rows that `model` has left."""

    def complete(self) -> "Predictors":
        """Without the rows that have missing values. A matrix has not been searched for them before."""
        return self

    def detached(self) -> "Predictors":
        """What a result may keep: nothing that the caller could still write to."""
        return self


@dataclass(frozen=True, eq=False)
class FormulaPredictors(Predictors):
    # Its design starts with a constant, whether or not the formula has one.
    model: Model
    width: int
    has_intercept: bool

    @property
    def names(self) -> Sequence[str]:
        return self.model.design.names[1:]

    @property
    def is_sparse(self) -> bool:
        layout = self.model.encoder.layout
        return 5 * layout.numbers_per_row < layout.width and not self.model.is_streamed

    def on(self, model: Model) -> Predictors:
        return replace(self, model=model)

    def sizes(self) -> Floats:
        some = self.model.some_rows
        return np.asarray(
            np.abs(some.block(slice(0, min(len(some.frame), 64))).dense).max(axis=1, initial=0.0)
        )

    def groups(self) -> Mapping[str, Sequence[int]]:
        return {
            label: [j - 1 for j in span] for label, span in self.model.design.term_columns.items() if span[0]
        }

    def moments(self, folds: Folds | None) -> Moments:
        some = self.model.some_rows
        (y, weights), first = model_target(some), slice(0, min(len(some.frame), 256))
        basis = Basis.centring(some.block(first, y[first]), part(weights, first), intercept=True)

        def sums(model: Model) -> Floats:
            y, weights = model_target(model)
            return basis.layout.gram(
                model.fold(
                    lambda run: basis.convert(model.block(run, y[run])).moments(part(weights, run)), add_all
                )
            )

        def by_fold(model: Model) -> Floats:
            if folds is None:
                return sums(model)[None]
            fold = folds.of(model)
            return np.array([sums(model.subset(np.flatnonzero(fold == k))) for k in range(folds.size)])

        return Moments((folds or self).model.over(by_fold, operator.iadd), basis.shift)

    def matrix(self) -> Any:
        model, layout = self.model, self.model.encoder.layout
        if self.is_sparse:
            from scipy import sparse

            pieces = model.fold(lambda run: [model.block(run).tosparse()], list.__iadd__)
            return sparse.csr_array(sparse.hstack(pieces, format="csr"))[1:-1]
        if layout.width * len(model.frame) > MAX_DENSE_NUMBERS:
            raise DataError(
                f"The model matrix would have over {MAX_DENSE_NUMBERS:,} numbers, too many for memory."
            )
        return model.by_row(lambda run: model.block(run).toarray()[1:-1], (layout.width - 2,))

    def predict(
        self, newdata: Any, coefficients: Floats, mean: Callable[[Floats], Floats], unseen: str
    ) -> Any:
        def of(model: Model) -> Floats:
            link = model.by_row(lambda run: model.block(run).dot(np.append(coefficients, 0.0)))
            return mean(model.frame.plus_offset(link))

        if newdata is None:
            return self.model.joined(of)
        data = open_new(self.model, newdata)
        return predictions(
            data,
            columns_needed(self.model),
            lambda table: {"fit": (new := on_table(self.model, table, unseen)).frame.scatter(of(new))},
        )


@dataclass(frozen=True, eq=False)
class MatrixPredictors(Predictors):
    model: Model
    width: int
    # The rows used × columns, as the caller gave them.
    values: Any

    @property
    def names(self) -> Sequence[str]:
        return [f"x{j}" for j in range(1, self.width + 1)]

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.values, np.ndarray)

    def groups(self) -> Mapping[str, Sequence[int]]:
        return {name: (j,) for j, name in enumerate(self.names)}

    def sizes(self) -> Floats:
        if not self.is_sparse:
            return np.asarray(abs(self.values[:16]).max(axis=0))
        sizes = np.zeros(self.width)
        np.maximum.at(sizes, self.values.indices, np.abs(self.values.data))
        return sizes

    def on(self, model: Model) -> Predictors:
        if len(model.frame) == self.values.shape[0]:
            return replace(self, model=model)
        is_left = np.zeros(model.frame.table.height, bool)
        is_left[model.frame.in_table(slice(None))] = True
        rows = np.flatnonzero(is_left[self.model.frame.in_table(slice(None))])
        return replace(self, model=model, values=self.values[rows])

    def complete(self) -> Predictors:
        frame, (missing, infinite) = self.model.frame, _faulty_rows(self.values)
        if (infinite & ~missing).any():
            raise DataError(
                f"X is infinite in {row_name(frame.position(int((infinite & ~missing).argmax())))}."
            )
        model = self.model.with_frame(leave_out(frame, missing, "missing values"))
        require_some_rows(model.counts)
        return self.on(model)

    def detached(self) -> Predictors:
        return replace(self, values=None)

    def matrix(self) -> Any:
        return self.values.T.tocsr() if self.is_sparse else self.values.T

    def moments(self, folds: Folds | None) -> Moments:
        (y, weights), fold = model_target(self.model), folds.of(self.model) if folds else None
        values, is_dense = self.values, not self.is_sparse
        if is_dense:
            # Columns that lie about zero go to BLAS as they are, which saves copying them.
            sample = values[:: max(len(y) // 64, 1)]
            shift = sample.mean(axis=0) * (np.abs(sample.mean(axis=0)) > 3 * sample.std(axis=0)).any()
        else:
            centred, shift = full_columns_centred(self.matrix())
            values = centred.T.tocsr() if folds else centred.T
        y_shift, count = float(np.average(y, weights=weights)), folds.size if folds else 1

        def work(run: slice) -> Floats:
            x, shares = values[run] if is_dense else values, part(weights, run)
            sides = np.array([np.ones(len(y[run])), y[run] - y_shift])
            if is_dense and shift.any():
                x = x - shift
            if shares is not None:
                x, sides = x * np.sqrt(shares)[:, None], sides * np.sqrt(shares)
            bounds = [0, sides.shape[1]]
            if fold is not None:
                order = np.argsort(fold[run], kind="stable")
                is_by_columns = is_dense and not x.flags.c_contiguous
                x = x.T.take(order, axis=1).T if is_by_columns else x[order]
                sides = sides[:, order]
                bounds = np.searchsorted(fold[run][order], np.arange(count + 1)).tolist()
            sums = np.empty((count, self.width + 2, self.width + 2))
            ends = [0, -1]
            for table, (start, stop) in zip(sums, pairwise(bounds), strict=True):
                rows, edge = (x if count == 1 else x[start:stop]), sides[:, start:stop]
                table[1:-1, 1:-1] = gram_of(rows.T) if is_dense else (rows.T @ rows).toarray()
                table[ends, 1:-1] = edge @ rows
                table[1:-1, ends], table[np.ix_(ends, ends)] = table[ends, 1:-1].T, edge @ edge.T
            return sums

        size = max(_NUMBERS_AT_ONCE // self.width, 4 * count * self.width) if is_dense else len(y)
        # Short runs take little memory, and spend nearly all their time in BLAS.
        per_core = 4 if fold is None and size * self.width <= 2 * _NUMBERS_AT_ONCE else 1
        sums = parallel.fold(work, parallel.runs(len(y), size), operator.iadd, per_core=per_core)
        return Moments(sums, np.concatenate([[0.0], shift, [y_shift]]))

    def predict(
        self, newdata: Any, coefficients: Floats, mean: Callable[[Floats], Floats], unseen: str
    ) -> Any:
        if newdata is None:
            raise DataError("A path fitted to a matrix does not keep it. Pass the matrix to predict.")
        if self.model.design.terms.offsets and not isinstance(newdata, WithOffset):
            raise DataError("The path was fitted with an offset, so predict needs offset= for the new rows.")
        matrix, offset = newdata if isinstance(newdata, WithOffset) else (newdata, 0.0)
        values = _as_matrix(matrix)
        if values.shape[1] != self.width:
            raise DataError(
                f"The path was fitted to {self.width:,} columns, but this matrix has {values.shape[1]:,}."
            )
        if np.size(offset) not in (1, values.shape[0]):
            raise DataError(f"offset has {np.size(offset):,} values, but there are {values.shape[0]:,} rows.")
        link: Floats = values @ coefficients[1:] + coefficients[0] + offset
        missing, infinite = _faulty_rows(values)
        if infinite.any():
            warn(f"X is infinite in {row_name(int(infinite.argmax()))}, so the result there is NaN.")
        return mean(np.where(missing | infinite, np.nan, link))


class WithOffset(NamedTuple):
    matrix: Any
    offset: Floats


def _as_matrix(matrix: Any) -> Any:
    if hasattr(matrix, "tocsr"):
        from scipy import sparse

        if matrix.dtype.kind == "c" or matrix.ndim != 2:
            raise DataError("X must be a matrix of real numbers.")
        return sparse.csr_array(matrix, dtype=np.float64)
    is_ready = type(matrix) is np.ndarray and matrix.dtype == np.float64 and matrix.ndim == 2
    return matrix if is_ready and matrix.flags.forc and matrix.shape[1] else read_matrix(matrix, "X").T


def _faulty_rows(values: Any) -> tuple[Mask, Mask]:
    """The rows with a missing value, and those with an infinite one."""
    is_dense = isinstance(values, np.ndarray)
    flat: Array = values.reshape(-1, order="A") if is_dense else values.data
    none = np.zeros(values.shape[0], dtype=bool)
    with np.errstate(all="ignore"):
        squares = parallel.each(lambda run: float(flat[run] @ flat[run]), parallel.runs(len(flat), 4_000_000))
    if sum(squares) < np.inf:  # One quick pass clears most matrices.
        return none, none
    if is_dense:
        return np.isnan(values).any(axis=1), np.isinf(values).any(axis=1)
    numbers = np.arange(len(none))
    rows = np.repeat(numbers, np.diff(values.indptr))
    return np.isin(numbers, rows[np.isnan(flat)]), np.isin(numbers, rows[np.isinf(flat)])


def read_predictors(
    formula: Any,
    data: Any,
    streams: bool,
    weights: Any,
    subset: Any,
    offset: Any,
    contrasts: Mapping[str, str] | None,
    env: Mapping[str, Any] | None,
) -> tuple[Predictors, bool]:
    """The predictors, and whether the formula allows an intercept."""
    if isinstance(formula, str) or is_table(formula) or isinstance(data, str | PathLike):
        if offset is not None:
            raise DataError(
                "With a formula or a table, write the offset in the formula, as in y ~ x + offset(log(t))."
            )
        model = prepare(
            formula,
            data,
            weights,
            subset,
            contrasts=contrasts,
            env=env,
            most_columns=MAX_COLUMNS,
            streams=streams,
        )
        design = with_constant(model.design)
        allowed = model.design.terms.intercept or model.matrix_names is not None
        return FormulaPredictors(
            model.with_design(design), design.width - 1, model.design.terms.intercept
        ), allowed
    require_same_order({"X": formula, "y": data, "weights": weights, "subset": subset, "offset": offset})
    values = _as_matrix(formula)
    y = read_matrix(data, "y") if len(getattr(data, "shape", ())) == 2 else [data]
    table = {"y": y[0]} if len(y) == 1 else {f"y{k}": column for k, column in enumerate(y)}
    response = "y" if len(y) == 1 else f"cbind({', '.join(table)})"
    table |= {} if offset is None else {"offset": offset}
    model = prepare(
        f"{response} ~ {'1' if offset is None else 'offset(offset)'}",
        table,
        weights,
        subset,
    )
    if values.shape[0] != model.frame.table.height:
        raise DataError(f"X has {values.shape[0]:,} rows, but y has {model.frame.table.height:,} values.")
    model.frame.table.index = index_of(data)
    rows = model.frame.rows
    values = values if rows is None else values[rows]
    return MatrixPredictors(model, values.shape[1], _levelled(values)), True


def _levelled(values: Any) -> Any:
    """Rows × columns, without the noise in those that are constant up to rounding."""
    if isinstance(values, np.ndarray):
        return levelled(values.T).T
    # In a sparse matrix, only a column without zeros can be one.
    full = np.flatnonzero(np.bincount(values.indices, minlength=values.shape[1]) >= values.shape[0])
    if len(full) and (exact := levelled(given := values[:, full].toarray().T)) is not given:
        values = values.tolil()
        values[:, full] = exact.T
    return values.tocsr()
