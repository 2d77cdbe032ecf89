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
# Several figures of one fit share the pass.
_samples = WeakKeyDictionary[Stream, Frame]()


def in_sample(fit: Any) -> Any:
    """A fit to streamed data as a view in a sample of its rows. Anything else stays as it is."""
    if not isinstance(fit, Fit) or is_sample(fit) or not isinstance(stream := fit.model.data, Stream):
        return fit
    if stream not in _samples:
        _samples[stream] = stream.sample(SAMPLE_ROWS, SEED, any_column=True)
    return replace(fit, sample=fit.model.with_frame(_samples[stream]))


def is_sample(fit: Fit) -> bool:
    return fit.sample is not None


def described(view: Fit) -> str:
    if len(view.rows.frame) == view.nobs:
        return f"all {view.nobs:,} rows"
    return f"a random sample of {len(view.rows.frame):,} of the {view.nobs:,} rows (seed {SEED})"


def sampling(*, refit: bool = False) -> Callable[[Draw], Draw]:
    """For a figure of a fit, or of a dict of them. With `refit`, the model is fitted to the sample anew."""

    def decorate(draw: Draw) -> Draw:
        @wraps(draw)
        def drawn(fit: Any, *arguments: Any, **options: Any) -> Figure:
            notes = []

            def shown(whole: Any) -> Any:
                if (view := in_sample(whole)) is whole:
                    return whole
                rows = described(view)
                notes.append(
                    f"From the model fitted again to {rows}" if refit else f"The data shown is {rows}"
                )
                with already_warned():
                    return whole.settings.fit(view.sample) if refit else view

            given = (
                {name: shown(one) for name, one in fit.items()} if isinstance(fit, Mapping) else shown(fit)
            )
            figure = draw(given, *arguments, **options)
            if notes:
                canvas.footnote(options.get("ax") or figure, notes[0])
            return figure

        return drawn  # type: ignore[return-value]

    return decorate
