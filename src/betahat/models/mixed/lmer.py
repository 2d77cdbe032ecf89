"""The linear mixed model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from betahat.design.model import Model
from betahat.design.preparing import prepare
from betahat.errors import already_warned
from betahat.estimation.mixed.learning import learn_random_effects
from betahat.estimation.mixed.linear import LinearProblem, Satterthwaite, estimate_linear
from betahat.estimation.mixed.profile import Surface, linear_surface
from betahat.models import saved
from betahat.models.mixed.fit import MixedFit
from betahat.models.mixed.saved_form import SAVED_FIGURES, saved_fields
from betahat.saving.codec import FLAG, NUMBER, Codec, array, converted
from betahat.support import progress as progress_bar
from betahat.support.arrays import Floats
from betahat.support.calls import public
from betahat.support.lazy import cached_property, figure


@public
def lmer(
    formula: Any,
    data: Any,
    *,
    reml: bool = True,
    weights: Any = None,
    subset: Any = None,
    contrasts: Mapping[str, Any] | None = None,
    env: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> "LinearMixedFit":
    """Fit a linear mixed model, as lme4's `lmer` does, with lmerTest's degrees of freedom.

    Args:
        formula: As in `lm`, with random effects: (1 | g), (x | g), (x || g), (1 | g/h) or (1 | g:h).
        data: As in `lm`.
        reml: Whether to estimate the variances by REML, and not by maximum likelihood.
        weights: As in `lm`.
        subset: As in `lm`.
        contrasts: As in `lm`.
        env: As in `lm`.
        progress: Whether a long call shows a bar.

    Returns:
        The fit, which adds `variances`, `ranef` and `singular`.

    >>> fit = bh.lmer("y ~ 1 + (1 | g)", {"g": list("aabbcc"), "y": [1, 3, 5, 7, 9, 11]})
    >>> fit.tidy()["df"].round().item()
    2.0
    """
    with progress_bar.task("lmer", progress):
        model = prepare(
            formula, data, weights, subset, contrasts=contrasts, env=env, streams=True, allowed=("random",)
        )
        return LinearMixedSettings(bool(reml)).fit(model)


class LinearMixedSettings(NamedTuple):
    reml: bool = True

    def fit(self, model: Model) -> "LinearMixedFit":
        with model.solving():
            random = learn_random_effects(model, has_residual=True)
            problem = LinearProblem.of(model, random, reml=self.reml)
        with random.solving(model):
            solution, blocks, dispersion, criterion, changes = estimate_linear(problem)
        return LinearMixedFit(
            model, self, solution, blocks, criterion, changes, known={"dispersion": dispersion}
        )


@dataclass(frozen=True, eq=False, repr=False)
class LinearMixedFit(MixedFit):
    """The result of `lmer`."""

    title = "Linear mixed model"

    settings: LinearMixedSettings
    # Those of `Satterthwaite`.
    _changes: Floats

    @figure
    def _is_perfect(self) -> bool:
        # A model that fits every row exactly is refused, so this needs no pass over the rows.
        return False

    @property
    def _find_df(self) -> Callable[[Floats], Floats]:
        left = self.nobs - self.settings.reml * self.rank
        return Satterthwaite(self._solution.root, self._changes, left).df

    @cached_property
    def by_maximum_likelihood(self) -> "LinearMixedFit":
        if not self.settings.reml:
            return self
        with already_warned():
            return LinearMixedSettings(reml=False).fit(self.model)

    @property
    def merits(self) -> dict[str, float]:
        """By maximum likelihood, since REML's criterion changes with the coding of the fixed effects."""
        if not self.settings.reml:
            return super().merits
        return self.by_maximum_likelihood.merits if self.model.has_rows else {"df": self.df_model}

    def _surface(self) -> Surface:
        if self.settings.reml:
            return self.by_maximum_likelihood._surface()
        problem = LinearProblem.of(
            self.model, learn_random_effects(self.model, has_residual=True), reml=False
        )
        return linear_surface(problem, self._solution, self._blocks)

    @property
    def details(self) -> list[str]:
        how = "REML" if self.settings.reml else "maximum likelihood"
        return [f"Fitted by {how}; degrees of freedom by Satterthwaite's method"]

    @classmethod
    def _saved_form(cls, model: Model) -> Codec:
        def opened(
            reml: bool, solution: Any, blocks: Any, criterion: float, changes: Floats, known: Any
        ) -> LinearMixedFit:
            rank = solution.root.shape[1]
            changes = changes.reshape(len(changes) // (rank * rank or 1), rank, rank)
            return cls(model, LinearMixedSettings(reml), solution, blocks, criterion, changes, known=known)

        changes = converted(array(""), lambda x: x.ravel(), lambda x: x)
        parts: saved.Fields = {
            "reml": ("settings.reml", FLAG),
            **saved_fields(model),
            "changes": ("_changes", changes),
        }
        return saved.form(opened, parts, {"dispersion": NUMBER, "deviance": NUMBER, **SAVED_FIGURES})
