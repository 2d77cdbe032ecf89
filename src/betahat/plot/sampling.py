"""Figures of a fit to streamed data, which show a sample of its rows and say so."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import wraps
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from matplotlib.figure import Figure

from betahat.design.frame import Frame
from betahat.design.streams.stream import Stream
from betahat.errors import already_warned
from betahat.models.fit import Fit
from betahat.plot import canvas

Draw = TypeVar("Draw", bound=Callable[..., Figure])

SAMPLE_ROWS = 50_000
SEED = 0
# Sampling takes a pass over the data, so the figures of one fit share it.
_samples = WeakKeyDictionary[Stream, Frame]()


def as_fit(given: object) -> Fit | None:
    """None for anything else, such as a scikit-learn estimator."""
    return given if isinstance(given, Fit) else None


def in_sample(fit: Fit) -> Fit:
    """The fit, with a sample standing for its rows if those are streamed."""
    if is_sample(fit) or not isinstance(stream := fit.model.data, Stream):
        return fit
    if stream not in _samples:
        _samples[stream] = stream.sample(SAMPLE_ROWS, SEED, any_column=True)
    return replace(fit, sample=fit.model.with_frame(_samples[stream]))


def is_sample(fit: Fit) -> bool:
    return fit.sample is not None


def has_sampled_rows(fit: Fit) -> bool:
    """Whether its rows are a sample, or it was fitted again to one. Their places are then unknown."""
    return is_sample(fit) or any(fit.rows.frame.table is sample.table for sample in _samples.values())


def described(view: Fit) -> str:
    if len(view.rows.frame) == view.nobs:
        return f"all {view.nobs:,} rows"
    return f"a random sample of {len(view.rows.frame):,} of the {view.nobs:,} rows (seed {SEED})"


def sampling(*, refit: bool = False) -> Callable[[Draw], Draw]:
    """Make a plotting function draw streamed fits from a sample, and say so in a footnote.

    Its first argument is a fit or a dict of them. With `refit`, each is fitted again to its sample.
    """

    def decorate(draw: Draw) -> Draw:
        @wraps(draw)
        def drawn(fit: Any, *arguments: Any, **options: Any) -> Figure:
            samples = []

            def sampled(given: Any) -> Any:
                if not as_fit(given) or (view := in_sample(given)) is given:
                    return given
                samples.append(described(view))
                with already_warned():
                    return given.settings.fit(view.sample) if refit else view

            fit = (
                {key: sampled(one) for key, one in fit.items()} if isinstance(fit, Mapping) else sampled(fit)
            )
            figure = draw(fit, *arguments, **options)
            if samples:
                opening = "From the model fitted again to" if refit else "The data shown is"
                canvas.footnote(options.get("ax") or figure, f"{opening} {samples[0]}")
            return figure

        return drawn  # type: ignore[return-value]

    return decorate
