"""The loops over rows that BLAS has no routine for.

Each takes operands in which a row has a cell and a few values: `cells[i]` and `values[:, i]`. In
a table, a cell's values sit side by side, so value `a` of cell `c` is entry `c * len(values) + a`.
"""

from betahat.support.arrays import Floats, Ints
from betahat.support.jit import Kernel, add_at, add_four_at, each_row, pick


@Kernel
def add_products(table: Floats, starts: Ints, step: int, left: Floats, right: Floats) -> None:
    """For each row i, add left[a, i] * right[b, i] to table[starts[i] + a * step + b]."""
    whole_fours = len(right) - len(right) % 4
    for b in range(0, whole_fours, 4):
        for i in each_row(len(starts)):
            four = (right[b, i], right[b + 1, i], right[b + 2, i], right[b + 3, i])
            start = starts[i] + b
            for a in range(len(left)):
                add_four_at(table, start + a * step, left[a, i], four)
    for b in range(whole_fours, len(right)):
        for a in range(len(left)):
            for i in each_row(len(starts)):
                add_at(table, starts[i] + (a * step + b), left[a, i] * right[b, i])


@Kernel
def add_bilinear(out: Floats, table: Floats, starts: Ints, step: int, left: Floats, right: Floats) -> None:
    """For each row i, add to out[i] the sum of left[a, i] * table[starts[i] + a * step + b] * right[b, i]."""
    whole_fours = len(right) - len(right) % 4
    for b in range(0, whole_fours, 4):
        for a in range(len(left)):
            for i in each_row(len(starts)):
                at = starts[i] + (a * step + b)
                first = pick(table, at) * right[b, i] + pick(table, at + 1) * right[b + 1, i]
                second = pick(table, at + 2) * right[b + 2, i] + pick(table, at + 3) * right[b + 3, i]
                out[i] += left[a, i] * (first + second)
    for b in range(whole_fours, len(right)):
        for a in range(len(left)):
            for i in each_row(len(starts)):
                out[i] += left[a, i] * pick(table, starts[i] + (a * step + b)) * right[b, i]


@Kernel
def add_linear(out: Floats, table: Floats, starts: Ints, values: Floats) -> None:
    """For each row i, add to out[i] the sum of table[starts[i] + a] * values[a, i]."""
    whole_fours = len(values) - len(values) % 4
    for a in range(0, whole_fours, 4):
        for i in each_row(len(starts)):
            at = starts[i] + a
            first = pick(table, at) * values[a, i] + pick(table, at + 1) * values[a + 1, i]
            out[i] += first + (
                pick(table, at + 2) * values[a + 2, i] + pick(table, at + 3) * values[a + 3, i]
            )
    for a in range(whole_fours, len(values)):
        for i in each_row(len(starts)):
            out[i] += pick(table, starts[i] + a) * values[a, i]


@Kernel
def add_to_cells(table: Floats, cells: Ints, amounts: Floats, values: Floats) -> None:
    """For each row i, add amounts[i] * values[:, i] to cell cells[i].

    With no loop inside the one over rows, many reads from a large table can be under way at once.
    """
    width = len(values)
    for a in range(0, width - width % 4, 4):
        p, q, r, s = values[a], values[a + 1], values[a + 2], values[a + 3]
        for i in each_row(len(cells)):
            add_four_at(table, cells[i] * width + a, amounts[i], (p[i], q[i], r[i], s[i]))
    for a in range(width - width % 4, width):
        p = values[a]
        for i in each_row(len(cells)):
            add_at(table, cells[i] * width + a, amounts[i] * p[i])


@Kernel
def subtract_cells(values: Floats, table: Floats, cells: Ints) -> None:
    """For each row i, subtract the values of cell cells[i] from values[:, i]."""
    for a in range(len(values)):
        row = values[a]
        for i in each_row(len(cells)):
            row[i] -= pick(table, cells[i] * len(values) + a)


@Kernel
def add_round_trip(
    out: Floats, effects: Floats, ends: Ints, cells: Ints, values: Floats, scales: Floats, table: Floats
) -> None:
    """For four columns, take scales × (B table) from effects, and add B' effects to out. B is sparse by rows.

    Empty `effects` stand for zeros that nobody reads. It has no whole-array form.
    """
    for row in range(len(scales)):
        a = b = c = d = 0.0
        its = cells[ends[row] : ends[row + 1]]
        for entry in range(len(its)):
            at, value = 4 * its[entry], pick(values, ends[row] + entry)
            a += value * pick(table, at)
            b += value * pick(table, at + 1)
            c += value * pick(table, at + 2)
            d += value * pick(table, at + 3)
        scale, at = -scales[row], 4 * row
        if len(effects):
            add_four_at(effects, at, scale, (a, b, c, d))
            four = (pick(effects, at), pick(effects, at + 1), pick(effects, at + 2), pick(effects, at + 3))
        else:
            four = (scale * a, scale * b, scale * c, scale * d)
        for entry in range(len(its)):
            add_four_at(out, 4 * its[entry], pick(values, ends[row] + entry), four)
