"""A model's random effects: their groupings, the columns that vary in each, and their covariance's form."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from betahat.design.design import Design, make_design
from betahat.design.encoder import Encoder
from betahat.design.frame import Frame
from betahat.design.grouping import Grouping
from betahat.design.model import Model
from betahat.estimation.least_squares import Target
from betahat.formula.terms import Term, Terms
from betahat.linalg.basis import Basis
from betahat.linalg.block import add_all
from betahat.linalg.pattern import Pair, Pattern, Symmetric
from betahat.support import parallel
from betahat.support.arrays import Floats, Ints, spans
from betahat.support.lazy import cached_property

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
        return spans(design.width for design in self.designs)

    @cached_property
    def _encoders(self) -> list[Encoder]:
        return list(map(Encoder, self.designs))

    def columns(self, frame: Frame, rows: slice | None = None) -> Floats:
        blocks = (one.encode(frame, rows or slice(0, len(frame))) for one in self._encoders)
        return self.whitening.T @ np.vstack([block.toarray()[:-1] for block in blocks])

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

    def parameters(self, root: Floats) -> Floats:
        return root[np.triu(self.directions).nonzero()[1:]]


def bilinear(left: Floats, blocks: Floats, right: Floats) -> Floats:
    """left' block right, for each row of the data."""
    return np.asarray(np.einsum("ai,abi,bi->i", left, blocks, right))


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
        total = np.zeros(len(self.codes[0]))
        for z, table, codes in zip(self.columns, matrix.diagonals, self.codes, strict=True):
            total += bilinear(z, table.take(codes, axis=2), z)
        for (k, j), places in self.links.items():
            total += 2 * bilinear(self.columns[k], matrix.links[k, j].take(places, axis=2), self.columns[j])
        return total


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

    def tables(self, model: Model, basis: Basis, target: Target) -> tuple[Symmetric, list[Floats], float]:
        """From one pass: Z'WZ, each block's Z'W[X y] as effect × working column × level, and log|W|."""
        pattern, count = self.pattern, len(self.blocks)
        longest = max([*pattern.levels, *map(len, pattern.keys.values())])

        def in_part(part: Model) -> list[Floats]:
            y, every = target(part)

            def work(run: slice) -> list[Floats]:
                weights = np.ones(1) if every is None else every[run]
                block, z = basis.convert(part.block(run, y[run])), self.rows(part.frame, run)
                sums = (
                    np.array([block.group_sums(column * weights, codes, levels) for column in columns])
                    for codes, columns, levels in zip(z.codes, z.columns, pattern.levels, strict=True)
                )
                diagonals, links = z.gram(weights)
                return [np.log(weights).sum(keepdims=True), *diagonals, *sums, *links.values()]

            return parallel.fold(work, part.encoder.chunks(len(y), 2 * longest), add_all)

        (log_weights,), *found = model.over(in_part, add_all)
        gram = Symmetric(found[:count], dict(zip(pattern.keys, found[2 * count :], strict=True)))
        return gram, [table.swapaxes(1, 2) for table in found[count : 2 * count]], float(log_weights)

    @cached_property
    def spans(self) -> list[slice]:
        """The places of each block's parameters."""
        return spans(len(block.directions) for block in self.blocks)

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
                    face[span] = block.parameters(lower)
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
