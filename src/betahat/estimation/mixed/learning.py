"""Learning a model's random effects from its rows, and refusing those that the rows cannot estimate."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from betahat.design.frame import Frame
from betahat.design.grouping import Grouping
from betahat.design.model import Model
from betahat.design.streams.stream import Stream
from betahat.errors import BetahatError, DataError, FormulaError, listing
from betahat.estimation.mixed.random_effects import RandomBlock, RandomEffects, varying_designs
from betahat.linalg.factorize import invert_upper, r_factor
from betahat.linalg.pattern import Pattern
from betahat.support.arrays import Floats, Ints

# Of the effects that are crossed with the largest grouping's. A square matrix of this size takes 5 GB.
# lmer holds one, or two if a variance is near zero. glmer holds several.
MAX_CROSSED_EFFECTS = 25_000
MAX_VARYING_COLUMNS = 30
_SAMPLE_ROWS = 2_000
# A column is aliased if the earlier ones leave less than this share of its length.
_ALIASED = 1e-11


def _whitened(block: RandomBlock, model: Model, sample: Frame, weight: float) -> RandomBlock:
    def triangle_of(frame: Frame, its: slice) -> Floats:
        return r_factor(block.columns(frame)[its].T)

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


def learn_pattern(model: Model, blocks: Sequence[RandomBlock]) -> Pattern:
    levels, pairs = tuple(len(block.grouping) for block in blocks), list(combinations(range(len(blocks)), 2))

    def distinct(keys: Ints) -> Ints:
        keys.sort()
        return np.asarray(keys[np.append(True, keys[1:] != keys[:-1])])

    def linked(part: Model) -> list[Ints]:
        codes = [block.grouping.codes(part.frame) for block in blocks]
        return [distinct(codes[k] * levels[j] + codes[j]) for k, j in pairs]

    keys = model.over(linked, lambda a, b: list(map(distinct, map(np.append, a, b)))) if pairs else []
    return Pattern(levels, tuple(len(block.names) for block in blocks), dict(zip(pairs, keys, strict=True)))


def learn_random_effects(model: Model, *, has_residual: bool) -> RandomEffects:
    rows, data = len(model.data), model.data
    if not model.design.terms.random:
        raise FormulaError("The formula has no random effect, such as (1 | g). Without one, use lm or glm.")
    if isinstance(data, Stream):
        sample = data.sample(min(_SAMPLE_ROWS, rows), 0)
    elif rows > _SAMPLE_ROWS:
        sample = model.frame.subset(np.random.default_rng(0).integers(rows, size=_SAMPLE_ROWS))
    else:
        sample = model.frame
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
    groupings, pattern = [block.grouping for block in blocks], learn_pattern(model, blocks)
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
