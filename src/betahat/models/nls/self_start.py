"""The self-starting models: their formulas, and where to look for their parameters.

Each is linear in some parameters once the others are given. So the others are tried on a grid that
the range of x suggests, with the linear ones fitted by least squares at every point.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from betahat.errors import FormulaError
from betahat.formula.parser import parse_expression
from betahat.formula.syntax import Call, Expression, Name, Sum, call, deparse
from betahat.models.nls.curve import Curve, compile_curve
from betahat.support.arrays import Floats

_MOST_POINTS = 150
_SAMPLE_ROWS = 30_000


def _geometric(low: float, high: float, count: int) -> Floats:
    """As `np.geomspace`, in a tenth of its time."""
    return np.asarray(low * (high / low) ** (np.arange(count) / (count - 1)))


def _pairs(first: Floats, second: Floats) -> tuple[Floats, Floats]:
    return np.repeat(first, len(second)), np.tile(second, len(first))


def _midpoints(x: Floats) -> Floats:
    beyond = np.ptp(x) * np.array([0.2, 0.6])
    return np.concatenate(
        [x[0] - beyond, np.linspace(x[0], x[-1], 7), x[(len(x) * np.arange(1, 6)) // 6], x[-1] + beyond]
    )


def _widths(x: Floats) -> Floats:
    return np.asarray(np.ptp(x) * _geometric(0.01, 1, 7))


def _both_signs(values: Floats) -> Floats:
    return np.concatenate([values, -values])


def _scales(x: Floats, count: int) -> Floats:
    """Lengths from below the first gap in x to beyond its whole range."""
    gaps = x[x > x[0]] - x[0]
    return _geometric(max(gaps[0] / 3, gaps[-1] * 1e-5), 20 * gaps[-1], count)


def _michaelis_grid(x: Floats) -> tuple[Floats]:
    sizes = np.abs(x[x != 0])
    # A negative K puts the curve's pole on either side of the data.
    near, gaps = np.array([0.1, 0.5, 0.9]), np.ptp(x) * _geometric(0.03, 30, 7)
    poles = np.concatenate([x[0] * near, x[-1] / near, x[0] - gaps, x[-1] + gaps])
    return (np.append(_geometric(sizes.min() / 30, 30 * sizes.max(), 40), -poles),)


def _offset_grid(x: Floats) -> tuple[Floats, Floats]:
    # The curve crosses zero this many of its own scales before the first x.
    scales, lags = _pairs(_scales(x, 24), np.append(0.0, _both_signs(_geometric(0.02, 5, 9))))
    return -np.log(scales), x[0] - lags * scales


def _gompertz_grid(x: Floats) -> tuple[Floats, Floats]:
    midpoints, widths = _pairs(_midpoints(x), _both_signs(_widths(x)))
    return _both_signs(np.exp(midpoints / widths)), np.tile(np.exp(-1 / widths), 2)


def _weibull_grid(x: Floats) -> tuple[Floats, Floats]:
    sizes = np.abs(x[x != 0])
    scales = np.concatenate(
        [_geometric(sizes.min(), 3 * sizes.max(), 10), np.linspace(sizes.min(), sizes.max(), 8)]
    )
    scales, powers = _pairs(scales, _geometric(0.3, 20, 12))
    # Far from zero, it takes a greater power to rise within the range of x.
    powers *= max(sizes.max() / np.ptp(x) / 2, 1)
    return -powers * np.log(scales), powers


def _biexponential_grid(x: Floats) -> tuple[Floats, Floats]:
    fast, slow = _pairs(*[-np.log(_scales(x, 22))] * 2)
    return fast[fast > slow], slow[fast > slow]


def _rising_scale(p: Floats) -> Floats:
    return p if p[3] > 0 else np.array([p[1], p[0], p[2], -p[3]])


def _fast_rate_first(p: Floats) -> Floats:
    return p if p[1] > p[3] else p[[2, 3, 0, 1]]


def _asymptote_from_standard(p: Floats, origin: float, unit: float) -> Floats:
    asymptote, start, log_rate = p - [0, 0, np.log(unit)]
    return np.array(
        [asymptote, asymptote + (start - asymptote) * np.exp(np.exp(log_rate) * origin), log_rate]
    )


def _gompertz_from_standard(p: Floats, origin: float, unit: float) -> Floats:
    decay = p[2] ** (1 / unit)
    return np.array([p[0], p[1] * decay**-origin, decay])


def _weibull_from_standard(p: Floats, origin: float, unit: float) -> Floats:
    return np.array([p[0], p[1], p[2] - p[3] * np.log(unit), p[3]])


def _biexponential_from_standard(p: Floats, origin: float, unit: float) -> Floats:
    log_rates = p[1::2] - np.log(unit)
    return np.column_stack([p[::2] * np.exp(np.exp(log_rates) * origin), log_rates]).ravel()


class SelfStart(NamedTuple):
    parameters: str
    # It holds no number, so that x is its only leaf.
    formula: str
    # The places of the nonlinear parameters, and values to try for them, given sorted x.
    nonlinear: tuple[int, ...]
    grid: Callable[[Floats], tuple[Floats, ...]]
    # Of two parameter vectors that give the same curve, the one that R reports.
    preferred: Callable[[Floats], Floats] = np.asarray
    # From the parameters for (x - origin) / unit to those for x. None if any x is easy to fit in.
    from_standard: Callable[[Floats, float, float], Floats] | None = None
    # Whether the model holds the same curves for any origin.
    may_shift: bool = True


MODELS = {
    "SSfpl": SelfStart(
        "A B xmid scal",
        "A + (B - A) * plogis((x - xmid) / scal)",
        (2, 3),
        lambda x: _pairs(_midpoints(x), _widths(x)),
        _rising_scale,
    ),
    "SSlogis": SelfStart(
        "Asym xmid scal",
        "Asym * plogis((x - xmid) / scal)",
        (1, 2),
        lambda x: _pairs(_midpoints(x), _both_signs(_widths(x))),
    ),
    "SSasymp": SelfStart(
        "Asym R0 lrc",
        "Asym + (R0 - Asym) * exp(-exp(lrc) * x)",
        (2,),
        lambda x: (-np.log(_scales(x, 40)),),
        from_standard=_asymptote_from_standard,
    ),
    "SSasympOff": SelfStart("Asym lrc c0", "-Asym * expm1(-exp(lrc) * (x - c0))", (1, 2), _offset_grid),
    "SSasympOrig": SelfStart(
        "Asym lrc",
        "-Asym * expm1(-exp(lrc) * x)",
        (1,),
        lambda x: (-np.log(_scales(np.append(0.0, np.sort(np.abs(x))), 40)),),
    ),
    "SSmicmen": SelfStart("Vm K", "Vm * x / (K + x)", (1,), _michaelis_grid),
    "SSgompertz": SelfStart(
        "Asym b2 b3", "Asym * exp(-b2 * b3^x)", (1, 2), _gompertz_grid, from_standard=_gompertz_from_standard
    ),
    "SSweibull": SelfStart(
        "Asym Drop lrc pwr",
        "Asym - Drop * exp(-exp(lrc) * x^pwr)",
        (2, 3),
        _weibull_grid,
        from_standard=_weibull_from_standard,
        may_shift=False,
    ),
    "SSbiexp": SelfStart(
        "A1 lrc1 A2 lrc2",
        "A1 * exp(-exp(lrc1) * x) + A2 * exp(-exp(lrc2) * x)",
        (1, 3),
        _biexponential_grid,
        _fast_rate_first,
        _biexponential_from_standard,
    ),
}


def arguments_of(node: Call) -> list[Expression]:
    """A self-starting model's input and parameters, in order."""
    parameters = MODELS[node.function].parameters.split()
    named = {
        "x" if name == "input" else name: value
        for name, value in zip(node.names, node.arguments, strict=True)
        if name
    }
    unnamed = [value for name, value in zip(node.names, node.arguments, strict=True) if not name]
    if len(named) + len(unnamed) != len(parameters) + 1 or not named.keys() <= {"x", *parameters}:
        raise FormulaError(f"{deparse(node)} must have the form {node.function}(x, {', '.join(parameters)}).")
    return [named[name] if name in named else unnamed.pop(0) for name in ("x", *parameters)]


def spelled_out(node: Expression, given: dict[str, Expression] | None = None) -> Expression:
    """The expression with each self-starting model replaced by its formula."""
    if isinstance(node, Sum):
        return Sum(tuple(spelled_out(part, given) for part in node.parts), node.signs)
    if not isinstance(node, Call):
        return given[node.name] if given and isinstance(node, Name) else node
    if node.function not in MODELS:
        return Call(node.function, tuple(spelled_out(part, given) for part in node.arguments), node.names)
    model = MODELS[node.function]
    values = (spelled_out(argument) for argument in arguments_of(node))
    return call(
        "(",
        spelled_out(
            parse_expression(model.formula), dict(zip(("x", *model.parameters.split()), values, strict=True))
        ),
    )


class Points(NamedTuple):
    x: Floats
    y: Floats
    weights: Floats


def condensed(x: Floats, y: Floats, weights: Floats | None) -> Points:
    """Few points in order of x that trace the same curve: the rows themselves, or means of runs of them."""
    rows = (
        np.arange(len(x))
        if len(x) <= _SAMPLE_ROWS
        else np.random.default_rng(0).integers(len(x), size=_SAMPLE_ROWS)
    )
    rows = rows[np.isfinite(x[rows])]
    rows = rows[np.argsort(x[rows])]
    x, y, weights = x[rows], y[rows], np.ones(len(rows)) if weights is None else weights[rows]
    if len(x) <= _MOST_POINTS:
        return Points(x, y, weights)
    # Runs are cut by count and by width, so that neither a crowded nor a sparse stretch is blurred.
    half = _MOST_POINTS // 2
    cuts = np.concatenate([x[np.arange(half) * len(x) // half], np.linspace(x[0], x[-1], half)])
    starts = np.unique(np.searchsorted(x, cuts))
    total = np.add.reduceat(weights, starts)
    return Points(
        np.add.reduceat(weights * x, starts) / total, np.add.reduceat(weights * y, starts) / total, total
    )


@cache
def standard_curve(name: str) -> Curve:
    return compile_curve(parse_expression(MODELS[name].formula), MODELS[name].parameters.split(), {})


def guesses(name: str, points: Points, count: int) -> Floats:
    """The best points of the model's grid, one in each row."""
    model, curve = MODELS[name], standard_curve(name)
    grid = model.grid(points.x)
    trials = np.ones((len(curve.parameters), len(grid[0])))
    trials[list(model.nonlinear)] = grid
    linear = [place for place in range(len(trials)) if place not in model.nonlinear]
    gradient = curve.gradient(curve.values(trials, [points.x], {}), {}, guarded=False)
    root = np.sqrt(points.weights)
    columns = np.nan_to_num(
        np.stack(np.broadcast_arrays(*(gradient[place] * root for place in linear)), axis=1),
        posinf=0.0,
        neginf=0.0,
    )
    norms = np.abs(columns).max(axis=2) + 1e-300
    columns /= norms[..., None]
    gram = columns @ columns.swapaxes(1, 2) + 1e-11 * np.eye(len(linear)) * len(root)
    solved = np.linalg.solve(gram, columns @ (root * points.y)[:, None])
    rss = np.sum((root * points.y - (solved * columns).sum(axis=1)) ** 2, axis=1)
    trials[linear] = (solved[..., 0] / norms).T
    order = np.argsort(rss)
    order = order[np.isfinite(trials.sum(axis=0)[order])][:count]
    if len(grid) == 1:  # Along one parameter, the points on a dip's sides would only lead to it again.
        along = np.argsort(grid[0])
        is_side = np.zeros(len(rss), dtype=bool)
        is_side[along[1:]] = (rises := np.diff(rss[along])) > 0
        is_side[along[:-1]] |= rises < 0
        order = order[~is_side[order]]
    return np.asarray(trials.T[order])
