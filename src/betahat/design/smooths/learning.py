"""Learning smooths from the rows used (Wood, 2017, chapter 5).

Each margin is turned to the eigenvectors of its penalty. A tensor product's penalties are then diagonal
too, and they stay so under the constraint that a smooth sum to zero.
"""

from collections.abc import Container, Iterable, Mapping, Sequence
from functools import reduce
from math import prod
from typing import NamedTuple

import numpy as np

from betahat.design.bases.numbers import interpolated
from betahat.design.expressions.learning import Learner
from betahat.design.frame import Frame
from betahat.design.inputs import Inputs
from betahat.design.penalties import MAX_ADDITIVE_COLUMNS
from betahat.design.smooths import cubic, thin_plate
from betahat.design.smooths.points import Points, column_means, find_points
from betahat.design.smooths.smooth import Margin, Smooth, SmoothVariable, curve_names, has_levels
from betahat.design.smooths.syntax import MarginSettings, Written, read_margins
from betahat.design.streams.stream import Stream
from betahat.design.variables import Variable, Variables
from betahat.errors import BetahatError, DataError, blaming, did_you_mean, listing, warn
from betahat.formula.syntax import deparse
from betahat.linalg.block import row_products
from betahat.support.arrays import Floats

_DEFAULT_SIZE = 10
# Up to this many, a thin plate's series would not pay.
_FEW_ROWS = 5_000
_LEAST_SIZE = {"cr": 3, "cc": 4, "ps": 4}
# A thin-plate spline's default number of penalised columns, in one variable, in two, and in more.
_DEFAULT_WIGGLES = (8, 27, 100)


class _Penalised(NamedTuple):
    """A margin, a root of its penalty, and its columns at typical points."""

    margin: Margin
    root: Floats
    typical: Floats

    def times(self, matrix: Floats) -> "_Penalised":
        return _Penalised(self.margin.times(matrix), self.root @ matrix, matrix.T @ self.typical)


class _Draft(NamedTuple):
    written: Written
    inputs: list[Variable]
    settings: list[MarginSettings]

    @property
    def is_random(self) -> bool:
        return self.settings[0].basis == "re"

    @property
    def sums_to_zero(self) -> bool:
        """A numeric `by` leaves the constant in, as its own slope. The margins of ti are centred instead."""
        has_slope = self.written.by is not None and not has_levels(self.inputs[-1])
        return not (self.is_random or has_slope or self.written.function == "ti")


def _settled(settings: MarginSettings) -> MarginSettings:
    """With its size and order filled in."""
    dimension, order = len(settings.labels), settings.order
    least, default = _LEAST_SIZE.get(settings.basis, 0), _DEFAULT_SIZE
    if settings.basis == "tp":
        if 2 * (order := order or thin_plate.default_order(dimension)) <= dimension or order > 10:
            raise BetahatError(f"m must be above {dimension / 2:g}, and 10 at most")
        free = thin_plate.polynomial_terms(dimension, order)
        least, default = free + 1, free + _DEFAULT_WIGGLES[min(dimension, 3) - 1]
    if (size := settings.size or default) < least:
        warn(f"k = {size} is too small for a smooth of {listing(settings.labels)}, so it is {least}.")
    return settings._replace(size=max(size, least), order=order)


def _draft(written: Written, variables: Variables, learner: Learner) -> _Draft:
    inputs = [variables[deparse(node)] for node in written.inputs]
    draft = _Draft(written, inputs, [_settled(one) for one in read_margins(written, learner)])
    arguments = inputs[: len(written.arguments)]
    for variable in inputs:
        if variable.curve is not None or len(variable.suffixes) > 1:
            raise DataError(f"{variable.label} has several columns, and a smooth takes plain variables")
    if draft.is_random:
        if not any(map(has_levels, arguments)):
            warn(
                f"{written.name} has no factor, so it is one shrunken slope. For an effect of each value, "
                f'write s(factor({arguments[0].label}), bs = "re").'
            )
        width = prod(len(one.levels or ()) for one in arguments if has_levels(one))
    elif factor := next((one.label for one in arguments if one.levels is not None), None):
        raise DataError(
            f"{factor} holds categories, which have no curve. Add it as a plain term, as by = {factor} for "
            f'a curve in each level, or as s({factor}, bs = "re") for a random effect'
        )
    else:
        width = prod(one.size or 0 for one in draft.settings)
    if (width := width * len(curve_names("", written.by is not None, inputs))) > MAX_ADDITIVE_COLUMNS:
        raise BetahatError(
            f"there would be {width:,} columns, too many for memory: the limit is {MAX_ADDITIVE_COLUMNS:,}. "
            + ("Merge levels" if draft.is_random else "Lower k, or use fewer variables")
        )
    return draft


def _basis(settings: MarginSettings, points: Points, knots: Floats | None) -> tuple[Margin, Floats]:
    basis, size, x, names = settings.basis, settings.size or 0, points.distinct[0], listing(settings.labels)
    if len(x) < size and not (knots is not None and basis == "cc" and len(x) >= size - 1):
        if len(settings.labels) > 1 and len(x) == thin_plate.MOST_POINTS:
            raise BetahatError(f"k may be {thin_plate.MOST_POINTS:,} at most")
        if len(x) == 1:
            raise DataError(f"{names} is constant in the rows used, so it has no curve")
        advice = f"Set k to {len(x)} or less" if len(x) > 3 else "Add it as a plain term or a factor"
        raise DataError(
            f"k is {size}, but the rows used have only {len(x)} distinct values of {names}. {advice}"
        )
    if basis == "tp":
        centres = points.centres if knots is None else knots[None]
        if centres.shape[1] == 2:
            raise BetahatError('two knots set the ends of a cycle, which needs bs = "cc"')
        if centres.shape[1] < size:
            raise BetahatError(f"k may be {centres.shape[1]:,} at most, the number of knots")
        return thin_plate.thin_plate(centres, points.typical.mean(axis=1), size, settings.order or 0)
    counts = {"cr": (size,), "cc": (2, size), "ps": (2,)}[basis]
    if knots is not None and len(knots) not in counts:
        raise BetahatError(f"{names} needs {' or '.join(map(str, counts))} knots, but has {len(knots)}")
    if knots is not None and len(knots) == 2:
        if x[0] < knots[0] or x[-1] > knots[1]:
            raise DataError(f"{names} runs from {x[0]:g} to {x[-1]:g}, beyond its two knots")
        x, knots = np.union1d(x, knots), None
    if basis == "ps":
        return cubic.p_spline(x[0], x[-1], size)
    if knots is None:
        knots = interpolated(len(x), np.linspace(0, 1, size), x.take)
    return (cubic.cyclic_spline if basis == "cc" else cubic.regression_spline)(knots)


def _margin(settings: MarginSettings, points: Points, knots: Mapping[str, Floats]) -> _Penalised:
    if len(settings.labels) > 1 and knots.keys() & settings.labels:
        raise BetahatError("knots can be given only for a basis in one variable")
    margin, root = _basis(settings, points, knots.get(settings.labels[0]))
    if isinstance(margin, thin_plate.ThinPlate) and (points.rows is None or points.rows.shape[1] > _FEW_ROWS):
        margin = margin.quickened()
    found = _Penalised(margin, root, margin.columns(points.typical))
    if settings.basis != "tp":
        return found
    if not (sizes := np.sqrt(np.mean(found.typical**2, axis=1))).all():
        raise DataError(f"one of {listing(settings.labels)} is constant in the rows used")
    return found.times(np.diag(1 / sizes))


def _orthogonal_to(means: Floats) -> Floats:
    return np.asarray(np.linalg.qr(means[:, None], mode="complete").Q[:, 1:])


def _by_values(one: _Penalised, settings: MarginSettings, points: Points) -> _Penalised:
    """With its values at even steps as coefficients, which the other margins' penalties then act on."""
    if settings.basis in ("cr", "cc") or len(settings.labels) > 1:
        return one
    values = one.margin.columns(
        np.linspace(points.distinct[0, 0], points.distinct[0, -1], one.margin.width)[None]
    ).T
    return one.times(np.linalg.inv(values)) if np.linalg.cond(values) < 1e10 else one


def _diagonal(margins: Sequence[_Penalised], *, is_by_row: bool) -> tuple[list[_Penalised], Floats]:
    """The turned margins, and each one's penalty on their product, on the scale of mgcv's `sp`."""
    reaches = [np.abs(one.typical).sum(axis=0) for one in margins]
    reach = np.prod(reaches, axis=0).max() if is_by_row else prod(one.max() for one in reaches)
    turned, penalties = [], []
    for place, one in enumerate(margins):
        _, sizes, axes = np.linalg.svd(one.root)
        weights = [np.ones(other.margin.width) for other in margins]
        weights[place] = np.append(sizes**2, np.zeros(len(axes) - len(sizes)))
        scale = reach**2 / np.abs(one.root.T @ one.root).sum(axis=0).max()
        turned.append(one.times(axes.T))
        penalties.append(scale * reduce(np.multiply.outer, weights[::-1]).reshape(-1))
    return turned, np.array(penalties)


def _summing_to_zero(penalties: Floats, means: Floats) -> tuple[Floats, Floats]:
    """The constrained columns and their penalties. An unpenalised direction cancels each column's mean."""
    is_free, identity = ~penalties.any(axis=0), np.eye(len(means))
    free, penalised = means * is_free, identity[:, ~is_free]
    penalised -= np.outer(free / (free @ free), means[~is_free])
    rotation = np.hstack([penalised, identity[:, is_free] @ _orthogonal_to(means[is_free])])
    return rotation, np.hstack([penalties[:, ~is_free], penalties[:, is_free][:, 1:]])


def _finished(draft: _Draft, margins: Sequence[Margin], penalties: Floats, means: Floats | None) -> Smooth:
    penalised = [one.is_penalised for one in draft.settings]
    penalties, rotation = penalties[penalised], None
    if means is not None:
        rotation, penalties = _summing_to_zero(penalties, means)
        if len(margins) == 1:
            margins, rotation = [margins[0].times(rotation)], None
    lams = np.array([one.lam for one in draft.settings])[penalised]
    return Smooth(draft.written.name, tuple(margins), rotation, penalties, lams, draft.written.by is not None)


def _random_penalty(draft: _Draft, points: Mapping[tuple[str, ...], Points]) -> Floats:
    arguments = draft.inputs[: len(draft.written.arguments)]
    reach = prod(
        np.abs(points[(one.label,)].distinct).max() or 1.0 for one in arguments if not has_levels(one)
    )
    return np.full(
        (1, prod(len(one.levels or ()) for one in arguments if has_levels(one))), reach**2, np.float64
    )


def _groups(draft: _Draft) -> list[tuple[str, ...]]:
    """The variables whose points it needs."""
    if draft.is_random:
        return [(one.label,) for one in draft.inputs[: len(draft.written.arguments)] if not has_levels(one)]
    return [one.labels for one in draft.settings]


def _check_knots(names: Iterable[str], drafts: Iterable[_Draft], columns: Container[str]) -> None:
    curved = [
        name for draft in drafts if not draft.is_random for one in draft.settings for name in one.labels
    ]
    for name in names:
        if name in curved:
            continue
        problem = f"There are knots for {name!r}, which is in no smooth."
        if name not in columns:
            raise BetahatError(problem + did_you_mean(name, curved))
        # No error, because `update` passes the knots on when it drops their smooth.
        warn(f"{problem} They are not used.")


def learn_smooths(
    smooths: Mapping[str, Written], variables: Variables, rows: Frame | Stream, inputs: Inputs
) -> dict[str, Variable]:
    """Each step is taken for all the smooths together, so streamed rows are read three times at most."""
    learner = Learner(rows.table if isinstance(rows, Frame) else rows.level_sample, inputs.env)
    drafts, margins = {}, {}
    for label, written in smooths.items():
        with blaming(label):
            drafts[label] = _draft(written, variables, learner)
    _check_knots(inputs.knots or {}, drafts.values(), inputs.table.names)
    groups = list(dict.fromkeys(group for draft in drafts.values() for group in _groups(draft)))
    points = dict(zip(groups, find_points(rows, groups), strict=True))
    for label, draft in drafts.items():
        with blaming(label):
            settings = [] if draft.is_random else draft.settings
            margins[label] = [_margin(one, points[one.labels], inputs.knots or {}) for one in settings]

    def means_of(products: Sequence[tuple[Sequence[_Penalised], Sequence[str]]]) -> list[Floats]:
        if all(one.rows is not None for one in points.values()):  # The typical points are the rows.
            return [row_products([one.typical for one in its]).mean(axis=1) for its, _ in products]
        return column_means(rows, [([one.margin for one in its], names) for its, names in products])

    centred = [
        (label, place, one.labels)
        for label, draft in drafts.items()
        for place, one in enumerate(draft.settings)
        if draft.written.function == "ti"
    ]
    means = means_of([([margins[label][place]], names) for label, place, names in centred])
    for (label, place, _), mean in zip(centred, means, strict=True):
        margins[label][place] = margins[label][place].times(_orthogonal_to(mean))

    penalties = {label: _random_penalty(draft, points) for label, draft in drafts.items() if draft.is_random}
    for label in drafts.keys() - penalties:
        its, settings = margins[label], drafts[label].settings
        if drafts[label].written.function != "s":
            its = [_by_values(one, how, points[how.labels]) for one, how in zip(its, settings, strict=True)]
        margins[label], penalties[label] = _diagonal(
            its, is_by_row=points[settings[0].labels].rows is not None
        )

    constrained = [label for label, draft in drafts.items() if draft.sums_to_zero]
    products = [(margins[label], [one.label for one in drafts[label].inputs]) for label in constrained]
    centres = dict(zip(constrained, means_of(products), strict=True))
    return {
        label: SmoothVariable.of(
            label,
            _finished(draft, [one.margin for one in margins[label]], penalties[label], centres.get(label)),
            draft.inputs,
        )
        for label, draft in drafts.items()
    }
