"""Firth's logistic regression: the likelihood times Jeffreys' prior, the root of the information's size.

With leverages h and v = p(1 - p), the score is that of data with h/2 more successes and h/2 more failures
in each row (Firth, 1993; Heinze and Schemper, 2002). The maximum is finite (Kosmidis and Firth, 2021).

The information of those *augmented* data is X'(W + hv)X. Minus the Hessian is that, less the sum over
pairs of rows of H_ij^2 (z_i - z_j)(z_i - z_j)' / 2, where H is the hat matrix and z = (1 - 2p)x. Only the
pairs of high leverage are summed. They are all that count in small data and under separation, where steps
that left them out would crawl.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from betahat.estimation.irls import Point, Tolerances
from betahat.estimation.likelihood import Likelihood
from betahat.linalg.block import Block, Cells, add_all
from betahat.linalg.factorize import invert_upper
from betahat.support.arrays import Floats, Ints, Mask
from betahat.support.lazy import cached_property

_LEAST_PAIRED_ROWS, _PAIRED_ROWS_PER_COLUMN = 200, 4


class _Information(NamedTuple):
    """The plain deviance, and Fisher's information in the working columns."""

    deviance: float
    matrix: Floats
    # Of the penalised columns: the log of the determinant, and a root of the inverse.
    log_size: float
    root: Floats

    @property
    def inflation(self) -> float:
        return float((np.vecdot(self.root, self.root) * self.matrix.diagonal()).max())


class _Augmented(NamedTuple):
    moments: list[Floats]
    # The rows of highest leverage: h, the root of W, 1 - 2p, and then the working columns.
    heavy: Floats


def inverse_root(matrix: Floats, columns: Mask) -> tuple[float, Floats]:
    """The log determinant of these rows and columns, and a root of their inverse with zeros for the rest."""
    factor = np.linalg.cholesky(matrix[columns][:, columns]).T
    root = np.zeros((len(matrix), len(factor)))
    root[columns] = invert_upper(factor) if len(factor) else 0.0
    return 2 * float(np.log(factor.diagonal()).sum()), root


@dataclass(frozen=True, eq=False)
class FirthLikelihood(Likelihood):
    """The deviance, plus the log of how far the information's determinant is below its greatest.

    That is at p = 1/2. So the penalty is never negative, and does not depend on how columns are coded.
    """

    kept: Mask = field(kw_only=True)
    # X'WX for the numbers of trials W. Its last row is the product with the offset.
    gram: Floats = field(kw_only=True)
    # Combinations of the working columns whose information is penalised, if not all the kept ones.
    span: Floats | None = field(default=None, kw_only=True)
    # Without the pairs of rows, steps are short, and stay with the nearest maximum.
    is_cautious: bool = field(default=False, kw_only=True)

    @staticmethod
    def of(plain: Likelihood, kept: Mask) -> "FirthLikelihood":
        def sums(local: Likelihood) -> list[Floats]:
            weights, offset = local.response.full_weights, local.model.frame.full_offset
            return local.model.fold(
                lambda rows: local.rows.block(rows).moments(weights[rows], weights[rows] * offset[rows]),
                add_all,
            )

        gram = plain.rows.basis.layout.gram(plain.over(sums, add_all))
        return FirthLikelihood(plain.rows, plain.response, kept=kept, gram=gram)

    @cached_property
    def cautious(self) -> "FirthLikelihood":
        return replace(self, is_cautious=True)

    def neutral(self, start: Floats, span: Floats) -> Floats:
        """The point along `span` from `start` whose linear predictor, with the offset, is nearest to zero."""
        gram = self.gram
        return np.asarray(
            start - span @ np.linalg.lstsq(span.T @ gram @ span, (gram @ start + gram[-1]) @ span)[0]
        )

    def _sized(self, matrix: Floats) -> tuple[float, Floats]:
        if (span := self.span) is None:
            return inverse_root(matrix, self.kept)
        log_size, root = inverse_root(span.T @ matrix @ span, np.ones(span.shape[1], bool))
        return log_size, span @ root

    @cached_property
    def greatest_log_size(self) -> float:
        return self._sized(self.gram / 4)[0]

    def information(self, coefficients: Floats) -> _Information | None:
        """None where so many weights vanish that it is singular."""
        plain = super().at(coefficients, observed=True)
        if plain.deviance < np.inf:
            with suppress(np.linalg.LinAlgError):
                matrix = np.asarray(plain.information)
                return _Information(plain.deviance, matrix, *self._sized(matrix))
        return None

    def penalised(self, found: _Information | None) -> float:
        return np.inf if found is None else found.deviance + self.greatest_log_size - found.log_size

    def augmented(self, coefficients: Floats, root: Floats) -> tuple[Floats, Floats]:
        """The augmented data's information, with the score in its last row; and the heavy rows."""
        only, link = self.rows.only_block, self.family.link
        layout = self.rows.basis.layout if only is None else only.layout
        form = layout.quadratic_form(root @ root.T)
        most = max(_LEAST_PAIRED_ROWS, _PAIRED_ROWS_PER_COLUMN * layout.width)
        least_leverage = min(1e-7 * len(self.model.data), 3e-3)

        def heaviest(leverage: Floats) -> Ints:
            (found,) = (leverage > least_leverage).nonzero()
            return found if len(found) <= most else found[np.argpartition(leverage[found], -most)[-most:]]

        def merge(total: _Augmented, more: _Augmented) -> _Augmented:
            heavy = np.hstack([total.heavy, more.heavy])
            return _Augmented(add_all(total.moments, more.moments), heavy[:, heaviest(heavy[0])])

        def sums(local: Likelihood) -> _Augmented:
            y, weights, frame = local.response.y, local.response.weights, local.model.frame

            def work(rows: slice) -> _Augmented:
                block = local.rows.block(rows) if only is None else only
                mean = link.mean(frame.plus_offset(block.dot(coefficients), rows))
                trials = 1.0 if weights is None else weights[rows]
                weight, tilt = trials * mean.slope, 1 - 2 * mean.value
                leverage = weight * np.maximum(block.quadratic(form), 0.0)
                score = trials * (y[rows] - mean.value) + leverage * tilt / 2
                moments = block.moments(weight + leverage * mean.slope, score)
                if self.is_cautious or not len(at := heaviest(leverage)):
                    return _Augmented(moments, np.empty((3 + layout.width, 0)))
                cells = tuple(Cells(starts[at], values[:, at]) for starts, values in block.cells)
                columns = Block(layout, block.dense[:, at], cells).toarray()
                figures = [leverage[at], np.sqrt(weight[at]), tilt[at]]
                return _Augmented(moments, np.concatenate([figures, columns]))

            return local.model.fold(work, merge)

        moments, heavy = self.over(sums, merge)
        return layout.gram(moments), heavy

    def at(self, coefficients: Floats, *, observed: bool) -> Point:
        return self.point(coefficients, self.information(coefficients))

    def point(self, coefficients: Floats, found: _Information | None) -> Point:
        """Its `least_row_information` is one over the greatest variance inflation."""
        if found is None:
            return Point(coefficients, np.inf, np.empty(0), np.empty((1, 0)), 0.0)
        matrix, heavy = self.augmented(coefficients, found.root)
        information = matrix
        if heavy.size:
            whitened, tilted = found.root.T @ heavy[3:] * heavy[1], heavy[3:] * heavy[2]
            # With a copy, BLAS takes its general product, which is the quicker for so few columns.
            squares = whitened.T @ whitened.copy()
            squares *= squares
            information = matrix - (tilted * squares.sum(axis=0) - tilted @ squares) @ tilted.T / 2
        return Point(
            coefficients, self.penalised(found), matrix[-1], information, 1 / max(found.inflation, 1.0)
        )

    def best_start(self, candidates: Sequence[Floats]) -> Point:
        tried = ((start, self.information(start)) for start in candidates)
        return self.point(*min(tried, key=lambda pair: self.penalised(pair[1])))

    def tolerances(self, deviance: float) -> Tolerances:
        """Tight, since without every pair of rows the last steps converge only linearly."""
        unit = min(self.unit, 1.0)
        return Tolerances(1e-13 * unit, 1e-9, super().tolerances(deviance).noise + 1e-9)
