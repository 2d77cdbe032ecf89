"""A model's random effects: their groupings, the columns that vary in each, and their covariance's form."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import combinations, combinations_with_replacement
from typing import NamedTuple

import numpy as np

from betahat.design.design import Design, make_design
from betahat.design.encoder import Encoder
from betahat.design.frame import Frame
from betahat.design.grouping import Grouping
from betahat.design.model import Model
from betahat.design.streams.stream import Stream
from betahat.errors import BetahatError, DataError, FormulaError, listing
from betahat.formula.terms import Term, Terms
from betahat.linalg.blocked import Pair, Pattern, Symmetric
from betahat.linalg.factorize import invert_upper, r_factor
from betahat.support.arrays import Floats, Ints
from betahat.support.lazy import cached_property

# Of the effects that are crossed with the largest grouping's. A square matrix of this size takes 5 GB.
# lmer holds one, or two if a variance is near zero. glmer holds several.
MAX_CROSSED_EFFECTS = 25_000
MAX_VARYING_COLUMNS = 30
_SAMPLE_ROWS = 2_000
# A column is aliased if the earlier ones leave less than this share of its length.
_ALIASED = 1e-11
_FEW_EFFECTS, _NEGLIGIBLE_ROOT = 500, 1e-3


def varying_designs(design: Design) -> dict[Term, list[Design]]:
    """For each grouping, the sets of columns whose effects are correlated. As in lme4, || splits by term."""
    found: dict[frozenset[str], tuple[Term, list[Design]]] = {}
    for term in design.terms.random:
        whole = term.varying
        sets: list[Terms] = [whole]
        if not term.is_correlated:
            sets = [replace(whole, terms=())] * whole.intercept
            sets += [replace(whole, terms=(one,), intercept=False) for one in whole.terms]
        for group in term.groups:
            designs = found.setdefault(frozenset(group), (group, []))[1]
            designs += [make_design(one, design.variables, design.contrasts) for one in sets]
    return dict(found.values())


@dataclass(frozen=True, eq=False)
class RandomBlock:
    """The effects of one grouping."""

    grouping: Grouping
    designs: tuple[Design, ...]
    # The search works on the columns times this, which are about orthonormal within each design.
    whitening: Floats

    @property
    def names(self) -> list[str]:
        return [name for design in self.designs for name in design.names]

    @cached_property
    def sets(self) -> list[slice]:
        """The places of each design's columns."""
        ends = np.cumsum([design.width for design in self.designs]).tolist()
        return [slice(end - design.width, end) for end, design in zip(ends, self.designs, strict=True)]

    @cached_property
    def _encoders(self) -> list[Encoder]:
        return list(map(Encoder, self.designs))

    def columns(self, frame: Frame, rows: slice) -> Floats:
        return self.whitening.T @ np.vstack(
            [one.encode(frame, rows).toarray()[:-1] for one in self._encoders]
        )

    @cached_property
    def directions(self) -> Floats:
        """The root of the covariance is symmetric: the sum of these matrices, each times its parameter."""
        places = [
            pair for its in self.sets for pair in combinations_with_replacement(range(its.start, its.stop), 2)
        ]
        directions = np.zeros((len(places), *self.whitening.shape))
        for direction, (a, b) in zip(directions, places, strict=True):
            direction[a, b] = direction[b, a] = 1.0
        return directions


class RandomRows(NamedTuple):
    """Some rows of Z: for each block, each row's level and columns; and for each pair, its link."""

    pattern: Pattern
    codes: list[Ints]
    columns: list[Floats]
    links: dict[Pair, Ints]

    def gram(self, weights: Floats) -> Symmetric:
        def table(k: int, j: int, places: Ints, count: int) -> Floats:
            return np.array(
                [[np.bincount(places, a * b, count) for b in self.columns[j]] for a in weighted[k]]
            )

        weighted = [columns * weights for columns in self.columns]
        return Symmetric(
            [table(k, k, self.codes[k], count) for k, count in enumerate(self.pattern.levels)],
            {pair: table(*pair, places, len(self.pattern.keys[pair])) for pair, places in self.links.items()},
        )

    def sums(self, values: Floats) -> list[Floats]:
        """Z' values, for values as column × row."""
        return [
            np.array([[np.bincount(codes, z * x, count) for x in values] for z in columns])
            for codes, columns, count in zip(self.codes, self.columns, self.pattern.levels, strict=True)
        ]

    def dot(self, effects: Sequence[Floats]) -> Floats:
        """Z b, for each block's effects as effect × level."""
        parts = (
            z * b.take(codes)
            for codes, its, bs in zip(self.codes, self.columns, effects, strict=True)
            for z, b in zip(its, bs, strict=True)
        )
        return sum(parts, np.zeros(len(self.codes[0])))

    def quadratic(self, matrix: Symmetric) -> Floats:
        """z' matrix z, for each row z."""

        def form(k: int, j: int, table: Floats, places: Ints) -> Floats:
            return np.asarray(
                np.einsum("ai,abi,bi->i", self.columns[k], table.take(places, axis=2), self.columns[j])
            )

        parts = [form(k, k, table, self.codes[k]) for k, table in enumerate(matrix.diagonals)]
        return sum(
            (
                *parts[1:],
                *(2 * form(*pair, matrix.links[pair], places) for pair, places in self.links.items()),
            ),
            parts[0],
        )


def _places(keys: Ints, wanted: Ints) -> Ints:
    """Searches in order are several times faster, even with the sort."""
    order, places = wanted.argsort(), np.empty(len(wanted), np.intp)
    places[order] = keys.searchsorted(wanted[order])
    return places


@dataclass(frozen=True, eq=False)
class RandomEffects:
    blocks: tuple[RandomBlock, ...]
    pattern: Pattern

    @contextmanager
    def solving(self, model: Model) -> Iterator[None]:
        """The setting for the search. With crossed effects, their dense matrix decides BLAS's threads."""
        with (
            np.errstate(all="ignore"),
            self.pattern.blas_threads() if self.pattern.spans else model.solving(),
        ):
            yield

    def rows(self, frame: Frame, rows: slice) -> RandomRows:
        codes, pattern = [block.grouping.codes(frame, rows) for block in self.blocks], self.pattern
        links = {
            (k, j): codes[k]
            if len(keys) == pattern.levels[k]
            else _places(keys, codes[k] * pattern.levels[j] + codes[j])
            for (k, j), keys in pattern.keys.items()
        }
        return RandomRows(pattern, codes, [block.columns(frame, rows) for block in self.blocks], links)

    @cached_property
    def spans(self) -> list[slice]:
        """The places of each block's parameters."""
        ends = np.cumsum([len(block.directions) for block in self.blocks]).tolist()
        return [slice(end - len(block.directions), end) for end, block in zip(ends, self.blocks, strict=True)]

    @property
    def identity(self) -> Floats:
        """The parameters at which each root is the identity."""
        return np.concatenate([np.trace(block.directions, axis1=1, axis2=2) for block in self.blocks])

    def roots(self, parameters: Floats) -> list[Floats]:
        return [
            np.tensordot(parameters[span], block.directions, 1)
            for span, block in zip(self.spans, self.blocks, strict=True)
        ]

    def faces(self, parameters: Floats) -> Iterator[Floats]:
        """With each axis of each covariance in turn made zero. A small sample can have an optimum there."""
        if np.dot(self.pattern.levels, self.pattern.widths) > _FEW_EFFECTS:
            return
        for block, span, root in zip(self.blocks, self.spans, self.roots(parameters), strict=True):
            for its in block.sets:
                sizes, axes = np.linalg.eigh(root[its, its])
                for size, axis in zip(sizes, axes.T, strict=True):
                    if abs(size) < _NEGLIGIBLE_ROOT:
                        continue
                    lower, face = root.copy(), parameters.copy()
                    lower[its, its] -= size * np.outer(axis, axis)
                    face[span] = lower[np.triu(block.directions).nonzero()[1:]]
                    yield face

    def changes(self, roots: Sequence[Floats]) -> list[Floats]:
        """The derivatives of each block's covariance by its parameters."""
        return [
            block.directions @ root + root @ block.directions
            for block, root in zip(self.blocks, roots, strict=True)
        ]

    def gradient(self, roots: Sequence[Floats], slopes: Sequence[Floats]) -> Floats:
        """By the parameters, from a function's derivatives by each covariance."""
        return np.concatenate(
            [np.tensordot(its, slope, 2) for its, slope in zip(self.changes(roots), slopes, strict=True)]
        )

    def curvature(
        self, roots: Sequence[Floats], slopes: Sequence[Floats], informations: Sequence[Floats]
    ) -> Floats:
        """About the Hessian of -2 log-likelihood: Fisher's information, if levels were independent."""
        hessian = np.zeros((self.spans[-1].stop,) * 2)
        for block, span, changes, slope, blocks in zip(
            self.blocks, self.spans, self.changes(roots), slopes, informations, strict=True
        ):
            flat = blocks.reshape(-1, blocks.shape[2])
            squares = (flat @ flat.T).reshape((len(slope),) * 4).transpose(1, 2, 3, 0).reshape(len(flat), -1)
            changes = changes.reshape(len(changes), -1)
            hessian[span, span] = changes @ squares @ changes.T + 2 * np.tensordot(
                block.directions @ slope, block.directions, ((1, 2), (2, 1))
            )
        return hessian


def _whitened(block: RandomBlock, model: Model, sample: Frame, weight: float) -> RandomBlock:
    def triangle_of(frame: Frame, its: slice) -> Floats:
        return r_factor(block.columns(frame, slice(0, len(frame)))[its].T)

    def aliased(triangle: Floats) -> list[int]:
        pivots = np.append(np.abs(triangle.diagonal()), np.zeros(triangle.shape[1] - len(triangle)))
        return np.flatnonzero(pivots <= _ALIASED * np.linalg.norm(triangle, axis=0)).tolist()

    def whitening(its: slice) -> Floats:
        triangle = triangle_of(sample, its) / np.sqrt(len(sample))
        if aliased(triangle):  # The sample may have missed a rare level.
            triangle = model.over(
                lambda part: triangle_of(part.frame, its), lambda *both: r_factor(np.vstack(both))
            )
            triangle = triangle / np.sqrt(len(model.data))
        if places := aliased(triangle):
            raise DataError(
                f"{block.names[its][places[0]]} is zero or a combination of the other terms that vary by "
                f"{block.grouping.name}, so it has no variance to estimate. Take it out of them."
            )
        return invert_upper(triangle * np.sign(triangle.diagonal())[:, None])

    whole = block.whitening.copy()
    for its in block.sets:
        whole[its, its] = whitening(its)
    return replace(block, whitening=whole / np.sqrt(weight))


def _check(block: RandomBlock, rows: int, *, has_residual: bool) -> None:
    name, levels, names = block.grouping.name, len(block.grouping), block.names
    if levels < 2:
        raise DataError(f"{name} has only one level in the rows used, so it has no variance to estimate.")
    if len(set(names)) < len(names):
        twice = listing(dict.fromkeys(one for one in names if names.count(one) > 1))
        raise FormulaError(
            f"{name} has the random effect {twice} twice. To leave out an intercept, write (0 + x | {name})."
        )
    if len(names) > MAX_VARYING_COLUMNS:
        raise FormulaError(
            f"{len(names):,} columns would vary by {name}, and the limit is {MAX_VARYING_COLUMNS}. "
            f"For an effect of each level of a factor h within it, write (1 | {name}:h)."
        )
    if has_residual and levels >= rows:
        raise DataError(
            f"{name} has a level for each row, so its variance cannot be told from the residual's."
        )
    if (effects := levels * max(design.width for design in block.designs)) + has_residual > rows:
        raise DataError(
            f"{name} has {effects:,} random effects for {rows:,} rows, too many to estimate their "
            "variances. Let fewer terms vary."
        )


def learn_random_effects(model: Model, *, has_residual: bool) -> RandomEffects:
    rows, data = len(model.data), model.data
    if not model.design.terms.random:
        raise FormulaError("The formula has no random effect, such as (1 | g). Without one, use lm or glm.")
    if isinstance(data, Stream):
        sample = data.sample(min(_SAMPLE_ROWS, rows), 0)
    else:
        sample = (
            model.frame
            if rows <= _SAMPLE_ROWS
            else model.frame.subset(np.random.default_rng(0).integers(rows, size=_SAMPLE_ROWS))
        )
    # Variances are relative to the residual's, whose scale the weights set. This makes it a typical row's.
    weight = float(sample.weights.mean()) if has_residual and sample.weights is not None else 1.0
    blocks = []
    for group, designs in varying_designs(model.design).items():
        block = RandomBlock(
            Grouping.learn(model, group, ":"), tuple(designs), np.eye(sum(one.width for one in designs))
        )
        _check(block, rows, has_residual=has_residual)
        blocks.append(_whitened(block, model, sample, weight))
    blocks.sort(key=lambda block: -len(block.grouping))
    groupings, pairs = [block.grouping for block in blocks], list(combinations(range(len(blocks)), 2))

    def distinct(keys: Ints) -> Ints:
        keys.sort()
        return np.asarray(keys[np.append(True, keys[1:] != keys[:-1])])

    def linked(part: Model) -> list[Ints]:
        codes = [grouping.codes(part.frame) for grouping in groupings]
        return [distinct(codes[k] * len(groupings[j]) + codes[j]) for k, j in pairs]

    keys = (
        model.over(linked, lambda a, b: [distinct(np.append(*both)) for both in zip(a, b, strict=True)])
        if pairs
        else []
    )
    pattern = Pattern(
        tuple(map(len, groupings)),
        tuple(len(block.names) for block in blocks),
        dict(zip(pairs, keys, strict=True)),
    )
    for (k, j), links in pattern.keys.items():
        if len(links) == pattern.levels[j] and set(blocks[k].names) & set(blocks[j].names):
            raise DataError(
                f"{groupings[k].name} and {groupings[j].name} put the rows in the same groups, so their "
                "variances cannot be told apart. Keep one of them."
            )
    if pattern.dense_size > MAX_CROSSED_EFFECTS:
        raise BetahatError(
            f"{listing(groupings[j].name for j in pattern.spans)} would have {pattern.dense_size:,} "
            f"effects crossed with {groupings[pattern.last_sparse].name}, "
            f"and the limit is {MAX_CROSSED_EFFECTS:,}."
        )
    return RandomEffects(tuple(blocks), pattern)
