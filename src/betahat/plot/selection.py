"""Figures for choosing a model: a penalty, a bandwidth, a subset, or when to stop training."""

from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from betahat.errors import BetahatError, choose
from betahat.models.fit import Fit, Search
from betahat.plot import canvas, marks, reading
from betahat.plot.arguments import require_fit, require_result
from betahat.plot.canvas import BLUE, GREY, PALETTE, RED
from betahat.plot.summaries import Band
from betahat.support.arrays import Floats, Ints
from betahat.support.calls import public

if TYPE_CHECKING:
    from betahat.models.net.cross_validation import CrossValidation
    from betahat.models.net.path import Path
    from betahat.selection.stepwise import Selection
    from betahat.selection.subsets_result import Subset, Subsets

_MOST_STEPS = 30
CRITERIA = {"bic": "BIC", "aic": "AIC", "cp": "Mallows' Cp", "adj_r_squared": "Adjusted R²"}
_TUNED_BY = {"cv": "Leave-one-out error", "loocv": "Leave-one-out error", "validation": "Validation error"}


def _top_axis(ax: Axes, x: Floats, figures: Floats, name: str) -> None:
    """A second scale along a log axis, which gives `figures` at some evenly spaced values of x."""
    targets = np.linspace(np.log(x.min()), np.log(x.max()), 7)
    nearest = np.abs(np.log(x) - targets[:, None]).argmin(axis=1)
    is_near = np.abs(np.log(x[nearest]) - targets) <= np.ptp(targets) / 24
    shown = np.unique(nearest[is_near])
    top = ax.secondary_xaxis("top")
    top.set_xticks(x[shown], [f"{value:.0f}" if value >= 100 else f"{value:.3g}" for value in figures[shown]])
    top.minorticks_off()
    top.tick_params(labelsize=canvas.SMALL)
    top.set_xlabel(name, fontsize=canvas.SMALL)


def _draw_coefficients(ax: Axes, lambdas: Floats, coefs: Floats, names: tuple[str, ...]) -> None:
    """A curve for each coefficient. The first to leave zero are coloured and named."""
    used = np.flatnonzero(coefs.any(axis=0))
    order = used[np.lexsort((-np.abs(coefs[-1, used]), (coefs[:, used] != 0).argmax(axis=0)))]
    named, rest = order[: len(PALETTE)], order[len(PALETTE) :]
    key = [(marks.curve(ax, Band(lambdas, coefs[:, j]), PALETTE[k]), names[j]) for k, j in enumerate(named)]
    for k, (line, _) in enumerate(key):
        line.set_zorder(3 - k / 100)
    if len(rest):
        # One line with gaps draws much faster than thousands of lines.
        x = np.tile(np.append(lambdas, np.nan), len(rest))
        y = np.vstack([coefs[:, rest], np.full(len(rest), np.nan)]).T.ravel()
        key.append((ax.plot(x, y, color="#b5b5b5", linewidth=0.7)[0], f"{len(rest):,} more"))
    marks.zero_line(ax)
    if key:
        canvas.legend(ax, key)


@public
def path(result: "Path | CrossValidation", *, standardize: bool = False, ax: Axes | None = None) -> Figure:
    """Plot an elastic net's coefficients, or its cross-validated error, against λ.

    Args:
        result: From `glmnet` or `cv_glmnet`.
        standardize: Whether each coefficient is multiplied by its column's standard deviation, so that
            columns in different units can be compared.
        ax: The axes to draw in. The default is a new figure.

    Returns:
        The figure.

    >>> net = bh.glmnet("Life.Exp ~ Murder + Frost", bh.datasets.load("states"))
    >>> bh.plot.path(net).axes[0].get_ylabel()
    'Coefficient'
    """
    require_result(result, "plot.path", "glmnet or cv_glmnet")
    net = result.path
    if standardize and result is not net:
        raise BetahatError("This plot shows errors. For coefficients, give it the result's .path.")
    shown = (net.lambdas > 0) & np.isfinite(net.lambdas)
    if len(lambdas := net.lambdas[shown]) < 2:
        raise BetahatError("A path needs two lambdas above zero to be drawn. Fit it with more.")
    ax = canvas.panel(ax)
    ax.set_xscale("log")
    if result is net:
        coefs = net.coefs[shown, 1:] * (net.spreads if standardize else 1.0)
        _draw_coefficients(ax, lambdas, coefs, net.names[1:])
    else:
        result = cast("CrossValidation", result)
        error, margin = result.estimate[shown], result.std_error[shown]
        key = [(marks.curve(ax, Band(lambdas, error, error - margin, error + margin)), "Mean ± 1 SE")]
        for name, lam, style in (("Least", result.lam_min, "--"), ("1 SE rule", result.lam_1se, ":")):
            key.append((ax.axvline(lam, color=RED, linestyle=style, linewidth=1.1), f"{name}: {lam:.3g}"))
        canvas.legend(ax, key)
    canvas.ticks(ax.xaxis)
    _top_axis(ax, lambdas, net.df[shown].astype(np.float64), "Non-zero coefficients")
    name = "Standardised coefficient" if standardize else "Coefficient"
    canvas.label(ax, "λ", name if result is net else "Cross-validated deviance")
    return canvas.figure_of(ax)


class Ranking(NamedTuple):
    """The subsets among which a criterion chooses, in order of size."""

    found: tuple["Subset", ...]
    sizes: Ints
    values: Floats
    # The positions of the best subset of each size, and of the best of all.
    leaders: Ints
    best: int
    name: str

    @classmethod
    def of(cls, result: "Subsets", criterion: str) -> "Ranking":
        name = CRITERIA[choose("criterion", criterion, CRITERIA)]
        found, figures = result.candidates
        values, sizes = figures[criterion], np.array([len(subset.units) for subset in found])
        if np.isnan(values).all():
            raise BetahatError(f"{criterion} is undefined for these subsets. Choose another criterion.")
        best = int(np.nanargmin(-values if criterion == "adj_r_squared" else values))
        return cls(found, sizes, values, np.unique(sizes, return_index=True)[1], best, name)

    def draw(self, ax: Axes) -> None:
        _, sizes, values, leaders, best, name = self
        ax.plot(sizes[leaders], values[leaders], "o-", color=BLUE, markersize=4.5)
        ax.plot(np.delete(sizes, leaders), np.delete(values, leaders), ".", color=GREY)
        ax.plot(sizes[best], values[best], "o", color=RED, markersize=7)
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        canvas.label(ax, "Size of subset", name)


@public
def subsets(result: "Subsets", criterion: str = "bic") -> Figure:
    """Plot the best subset of each size: its criterion above, and its members below. The best is red.

    Args:
        result: From `regsubsets`.
        criterion: "bic", "aic", "cp" or "adj_r_squared".

    Returns:
        The figure.

    >>> found = bh.regsubsets("Life.Exp ~ Murder + Frost + Area", bh.datasets.load("states"))
    >>> bh.plot.subsets(found, "aic").axes[0].get_ylabel()
    'AIC'
    """
    require_result(result, "plot.subsets", "regsubsets")
    found, sizes, _, leaders, best, _ = ranking = Ranking.of(result, criterion)
    # In order of first entry, so that the members form a staircase.
    members = list(dict.fromkeys(unit.label for k in (*leaders, best) for unit in found[k].units))
    labels, depth = [canvas.shortened(label, 32) for label in members], 0.3 + 0.19 * len(members)
    width = max(4.6, 0.14 * len(leaders)) + 0.06 * max(map(len, labels), default=0)
    above, below = canvas.stacked(width, [2.2, depth])
    ranking.draw(above)
    for k in {*leaders[sizes[leaders] != sizes[best]].tolist(), best}:
        rows = [members.index(unit.label) for unit in found[k].units]
        below.plot([sizes[k]] * len(rows), rows, "s", color=RED if k == best else BLUE, markersize=7)
    canvas.row_ticks(below, labels)
    above.set_xlabel("")
    canvas.label(below, "Size of subset", "")
    return canvas.figure_of(above)


@public
def steps(result: "Selection", *, ax: Axes | None = None) -> Figure:
    """Plot, from the top down, the criterion after each move of a search, or each dropped term's p-value.

    Args:
        result: From `step` or `eliminate`.
        ax: The axes to draw in. The default is a new figure.

    Returns:
        The figure.

    >>> search = bh.step(bh.lm("Life.Exp ~ Murder + Area", bh.datasets.load("states")))
    >>> [name.get_text() for name in bh.plot.steps(search).axes[0].get_yticklabels()]
    ['Start', '− Area']
    """
    require_result(result, "plot.steps", "step or eliminate")
    history, is_step = result.steps, "criterion" in result.steps
    if len(terms := history["term"]) <= is_step:
        raise BetahatError("The search kept the model that it started from, so there are no steps to draw.")
    signs = [{"start": "Start", "add": "+ ", "drop": "− "}[action] for action in history.get("action", ())]
    names = [sign + term for sign, term in zip(signs or ["− "] * len(terms), terms, strict=True)]
    values, places = np.array(history["criterion" if is_step else "p_value"]), np.arange(len(names))
    height = 1.1 + 0.2 * min(len(names), _MOST_STEPS)
    ax = canvas.panel(ax, height=height)
    if isinstance(ax.figure, canvas.Card):
        ax.figure.set_figheight(height)
    ax.plot(values, places, "o-" if is_step else "o", color=BLUE, markersize=4.5)
    if len(names) <= _MOST_STEPS:
        ax.set_yticks(places, [canvas.shortened(name, 22) for name in names])
    ax.set_ylim(len(names) - 0.4, -0.6)
    if not is_step:
        ax.set_xlim(0, 1.03)
    ax.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    name = result.title.rpartition(" by ")[2] if is_step else "p-value when dropped"
    across = name if name.isupper() or not is_step else "Criterion"
    canvas.label(ax, across, "Step" * (len(names) > _MOST_STEPS))
    return canvas.figure_of(ax)


def _draw_history(ax: Axes, search: Search) -> None:
    step, training, validation = reading.numbers(search.table, "step", "train_loss", "validation_loss")
    key = [(marks.curve(ax, Band(step, training)), "Training")]
    if np.isfinite(validation).any():
        key.append((marks.curve(ax, Band(step, validation), RED), "Validation"))
        least = step[np.nanargmin(validation)]
        key.append((ax.axvline(least, color=GREY, linestyle="--", linewidth=1), f"Least: step {least:,.0f}"))
    if 0 < 10 * training.min() < training.max():
        ax.set_yscale("log")
    canvas.ticks(ax.yaxis)
    canvas.legend(ax, key)
    canvas.label(ax, "Step", "Loss")


def _draw_search(ax: Axes, search: Search) -> None:
    parameter, criterion, chosen, table = search
    tried = np.array(reading.numbers(table, parameter, "edf", "criterion"))
    tried = tried[:, np.isfinite(tried).all(axis=0) & (tried[0] > 0)]
    x, edf, values = tried[:, tried[0].argsort()]
    if len(x) < 2:
        raise BetahatError(f"The search tried fewer than two values of {parameter} that can be drawn.")
    name = f"{'λ' if parameter == 'lam' else parameter.capitalize()} (chosen: {chosen:.3g})"
    ax.set_xscale("log")
    marks.curve(ax, Band(x, values))
    if 0 < chosen < np.inf:
        ax.axvline(chosen, color=RED, linestyle="--", linewidth=1.1)
    canvas.ticks(ax.xaxis)
    _top_axis(ax, x, edf, "Effective degrees of freedom")
    canvas.label(ax, name.replace("inf", "∞"), _TUNED_BY.get(criterion, criterion.upper()))


@public
def tuning(fit: Fit, *, ax: Axes | None = None) -> Figure:
    """Plot the criterion against the λ or bandwidth that a fit tried, or a network's loss against the step.

    Args:
        fit: A fit that chose its tuning parameter, as `penalized` and `ksmooth` can, or one from `nnet`.
        ax: The axes to draw in. The default is a new figure.

    Returns:
        The figure.

    >>> fit = bh.ksmooth("Life.Exp ~ Murder", bh.datasets.load("states"), bandwidth="gcv")
    >>> bh.plot.tuning(fit).axes[0].get_ylabel()
    'GCV'
    """
    if (search := require_fit(fit, "plot.tuning").search) is None:
        raise BetahatError(
            "This fit has nothing to tune, or was given the value. tuning takes a fit from nnet, "
            'or from penalized or ksmooth with lam or bandwidth "gcv".'
        )
    (_draw_history if search.parameter == "step" else _draw_search)(ax := canvas.panel(ax), search)
    return canvas.figure_of(ax)
