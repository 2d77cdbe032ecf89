"""A network's layers: the pass forward for its values, and the pass back for its gradient.

Arrays hold a row of data in each column. A layer's values end in a row of ones, and its matrix in a
column of biases, so that each pass takes one product a layer.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from betahat.solvers.network.activations import ACTIVATIONS
from betahat.support import parallel
from betahat.support.arrays import Floats

# The nodes' values for a chunk of rows should stay in the cache.
_CHUNK_NUMBERS = 2**17


@dataclass(frozen=True)
class Architecture:
    # The number of inputs, the size of each hidden layer, and 1.
    sizes: tuple[int, ...]
    # One for each hidden layer, and the output's.
    activations: tuple[str, ...]

    @property
    def parameter_count(self) -> int:
        return sum((inputs + 1) * nodes for inputs, nodes in pairwise(self.sizes))

    def matrices(self, parameters: Floats) -> list[Floats]:
        """A view of each layer's parameters, with a row for each node."""
        matrices, start = [], 0
        for inputs, nodes in pairwise(self.sizes):
            matrices.append(parameters[start : (start := start + nodes * (inputs + 1))].reshape(nodes, -1))
        return matrices

    def chunks(self, rows: int) -> list[slice]:
        return parallel.runs(rows, max(_CHUNK_NUMBERS // sum(self.sizes), 256))

    def forward(self, matrices: Sequence[Floats], inputs: Floats) -> list[Floats]:
        """The values of each layer, from the inputs to the output."""
        values = [inputs]
        for matrix, name in zip(matrices, self.activations, strict=True):
            layer = np.empty((len(matrix) + 1, inputs.shape[1]), inputs.dtype)
            layer[-1] = 1
            ACTIVATIONS[name].apply(np.matmul(matrix, values[-1], out=layer[:-1]))
            values.append(layer)
        return values

    def backward(self, matrices: Sequence[Floats], values: Sequence[Floats], delta: Floats) -> Floats:
        """Backpropagation: the gradient of the loss, from its derivative `delta` by each row's output."""
        pieces, delta = [], delta[None]
        for layer in reversed(range(len(matrices))):
            delta *= ACTIVATIONS[self.activations[layer]].derivative(values[layer + 1][:-1])
            pieces.append((delta @ values[layer].T).ravel())
            if layer:
                weights = matrices[layer][:, :-1].T
                # BLAS is slow at an outer product.
                delta = weights * delta if len(delta) == 1 else weights @ delta
        return np.concatenate(pieces[::-1])

    def random_start(self, random: np.random.Generator) -> Floats:
        """Hidden nodes that bend at different places among the data, and an output layer of zeros."""
        parameters = random.uniform(-1, 1, self.parameter_count)
        *hidden, output = self.matrices(parameters)
        previous = "identity"
        for matrix, name in zip(hidden, self.activations, strict=False):
            # Evenly spaced, so that a lone node starts in the middle and is free to curve either way.
            matrix[:, -1] = np.linspace(-1, 1, 2 * len(matrix) + 1)[1::2]
            # The logistic function is tanh, at twice the width and half the height.
            matrix *= 2 if name == "logistic" else 1
            matrix[:, :-1] *= np.sqrt(3 / (matrix.shape[1] - 1)) * (2 if previous == "logistic" else 1)
            if ACTIVATIONS[previous].low == 0:  # Values that are never negative average about a half.
                matrix[:, -1] -= matrix[:, :-1].sum(axis=1) / 2
            previous = name
        output[:] = 0
        return parameters
