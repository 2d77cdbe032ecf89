"""A change of columns that makes a model matrix well conditioned.

The working columns are U = A W, for a unit upper triangular W, so the first j of them span what
the first j model columns span. Most are a model column minus a constant. The few that nearly
depend on earlier ones are replaced by their residuals on those, computed in extended precision.

Only with a `recoding` is W not triangular. No column is then replaced or aliased, and the spans agree at
the end of each term.
"""

from dataclasses import dataclass

import numpy as np

from betahat.linalg import extended
from betahat.linalg.block import Block, Layout, Part
from betahat.linalg.factorize import invert_upper
from betahat.linalg.recoding import Recoding
from betahat.support.arrays import Floats, Ints, Mask
from betahat.support.lazy import cached_property


@dataclass(frozen=True, eq=False)
class Basis:
    model: Layout
    # What is subtracted from each column. It is zero unless the first column is all ones.
    shift: Floats
    replaced: Ints
    # For each replaced column, its column of W: the combination of model columns that takes its place.
    recipes: Floats
    recoding: Recoding | None = None

    @staticmethod
    def identity(layout: Layout) -> "Basis":
        """That in which the working columns are the model's own."""
        return Basis(layout, np.zeros(layout.width), np.empty(0, np.intp), np.empty((layout.width, 0)))

    @staticmethod
    def centring(sample: Block, weights: Floats | None, intercept: bool) -> "Basis":
        """Centre the dense columns at their means in `sample`, if an intercept can make up for it."""
        layout = sample.layout
        shift = np.zeros(layout.width)
        if intercept and len(sample):
            sums = sample.dense.sum(axis=1) if weights is None else sample.dense @ weights
            shift[layout.dense[1:]] = sums[1:] / (sums[0] or 1.0)
        return Basis(layout, shift, np.empty(0, np.intp), np.empty((layout.width, 0)))

    def replacing(self, columns: Ints, recipes: Floats) -> "Basis":
        shift = self.shift.copy()
        shift[columns] = 0.0
        others = ~np.isin(self.replaced, columns)
        replaced = np.concatenate([self.replaced[others], columns])
        return Basis(self.model, shift, replaced, np.hstack([self.recipes[:, others], recipes]))

    def only(self, wanted: Mask) -> "Basis":
        """The same basis, without the cost of replacing columns that are not `wanted`."""
        keep = wanted[self.replaced]
        return (
            self if keep.all() else Basis(self.model, self.shift, self.replaced[keep], self.recipes[:, keep])
        )

    @cached_property
    def layout(self) -> Layout:
        """The layout of the working columns, among which the replaced ones are dense."""
        if not len(self.replaced):
            return self.model.recoded if self.recoding else self.model
        parts = []
        for part in self.model.parts:
            keep = np.flatnonzero(~np.isin(part.columns, self.replaced))
            parts.append(Part(part.cells, part.values, part.columns[keep], part.mixing[:, keep]))
        return Layout(self.model.width, np.union1d(self.model.dense, self.replaced), tuple(parts))

    def convert(self, block: Block) -> Block:
        """Turn a block of model columns into working columns, reusing its memory."""
        dense = block.dense
        if not len(self.replaced):
            dense -= self.shift[self.model.dense, None]
            return Block(self.layout, dense, block.cells) if self.recoding else block
        leading, correction = extended.product(self.recipes[self.model.dense].T, dense)
        working = np.empty((len(self.layout.dense), len(block)))
        working[np.searchsorted(self.layout.dense, self.model.dense)] = (
            dense - self.shift[self.model.dense, None]
        )
        residuals = block.add_parts_dot(leading, self.recipes) + correction
        working[np.searchsorted(self.layout.dense, self.replaced)] = residuals
        return Block(self.layout, working, block.cells)

    def to_model(self, working: Floats) -> Floats:
        """W times a vector or matrix: the model's coefficients, from those of the working columns."""
        model = working.copy()
        if len(self.replaced):
            model[self.replaced] = 0.0
            model += self.recipes @ working[self.replaced]
        model[0] -= self.shift @ working
        return self.recoding.to_model(model) if self.recoding else model

    def working_gradients(self, gradients: Floats) -> Floats:
        """Rows times W: derivatives by the working coefficients, from those by the model's."""
        working = self.recoding.working_gradients(gradients) if self.recoding else gradients.copy()
        working[:, self.replaced] = gradients @ self.recipes
        return working - gradients[:, :1] * self.shift

    def response_in_working_columns(self) -> Floats:
        """What was taken from the last column to make its working column, in terms of the others."""
        taken: Floats = np.zeros(self.model.width)
        taken[0] = self.shift[-1]
        if (self.replaced == len(taken) - 1).any():
            taken = invert_upper(self.matrix())[:, -1]
        taken[-1] = 0.0
        return taken

    def matrix(self) -> Floats:
        return self.to_model(np.eye(self.model.width))

    def to_working(self, model: Floats) -> Floats:
        """The inverse of `to_model`."""
        if len(self.replaced):
            return invert_upper(self.matrix()) @ model
        working = self.recoding.to_working(model) if self.recoding else model.copy()
        working[0] += self.shift @ model
        return working

    def model_factor(self, factor: Floats) -> Floats:
        """`factor` times the inverse of W: the model columns' triangle, from the working columns'."""
        if len(self.replaced):
            return factor @ invert_upper(self.matrix())
        if self.recoding:
            return factor @ self.to_working(np.eye(self.model.width))
        return factor + factor[:, :1] * self.shift
