"""A model's rows in the working columns of a basis, kept between passes as far as a budget allows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from betahat.arrays import Floats
from betahat.linalg.basis import Basis
from betahat.linalg.block import Block
from betahat.models.model import Model

_NUMBERS_WHILE_FITTING = 50_000_000
_NUMBERS_AT_REST = 5_000_000


class WorkingRows:
    """Fits to other responses, and to fewer columns, share these."""

    def __init__(self, model: Model, basis: Basis, *, keeps: bool = True) -> None:
        self._keeps = keeps and not model.is_streamed
        self.model = model
        self.basis = basis
        self._clear()

    def _clear(self) -> None:
        layout = self.basis.layout
        # Dense columns are gathered again faster than fresh memory can be had for them.
        is_kept = self._keeps and (layout.parts or len(self.model.data) * layout.width <= _NUMBERS_AT_REST)
        # One large array gets huge pages, which many small ones would not. Unused pages cost nothing.
        rows = min(len(self.model.data), _NUMBERS_WHILE_FITTING // layout.numbers_per_row) if is_kept else 0
        self._store: tuple[dict[int, Block], Floats] = {}, np.empty((rows, layout.numbers_per_row))

    def block(self, rows: slice) -> Block:
        kept, memory = self._store
        block = kept.get(rows.start)
        if block is None:
            block = self.basis.convert(self.model.block(rows))
            if rows.stop <= len(memory):
                block = kept[rows.start] = block.moved_to(memory[rows])
        return block

    @property
    def is_large(self) -> bool:
        return self._store[1].size > _NUMBERS_AT_REST

    def rest(self) -> None:
        """Give back the memory, unless it is little."""
        if self.is_large:
            self._clear()

    def dot(self, coefficients: Floats) -> Floats:
        return self.model.by_row(lambda rows: self.block(rows).dot(coefficients))

    def quadratic(self, form: Sequence[Floats]) -> Floats:
        return self.model.by_row(lambda rows: self.block(rows).quadratic(form))

    def __reduce__(self) -> tuple[Any, ...]:
        return WorkingRows, (self.model, self.basis)
