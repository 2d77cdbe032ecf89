"""Generalised additive models, whose smooths choose their own smoothness."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import log
from typing import Any, NamedTuple

import numpy as np

from betahat.data.results import DataFrame, make_table
from betahat.design.model import Model
from betahat.design.penalties import MAX_ADDITIVE_COLUMNS
from betahat.design.preparing import prepare
from betahat.design.smooths.smooth import SmoothTerm, penalties_of, smooth_terms
from betahat.design.smooths.syntax import read_knots
from betahat.errors import BetahatError, choose, listing, warn
from betahat.estimation.estimates import Coefficients
from betahat.estimation.fitted_rows import FittedRows
from betahat.estimation.response import read_response
from betahat.estimation.smoothing import basis_size
from betahat.estimation.smoothing.criteria import METHODS
from betahat.estimation.smoothing.posterior import Posterior
from betahat.estimation.smoothing.search import Smoothed, SmoothingProblem
from betahat.estimation.starts import set_up
from betahat.estimation.wild_rows import WildRows, despite_wild_rows
from betahat.families.family import Family, read_family
from betahat.models import saved
from betahat.models.shrunk import ShrunkFit, concluded, saved_fields
from betahat.saving.codec import FLAG, NUMBER, Codec, array, mapping, one_of, record
from betahat.support import progress as progress_bar, text
from betahat.support.arrays import Floats
from betahat.support.calls import public
from betahat.support.lazy import cached_property, figure

_R_METHODS = {"REML": "reml", "fREML": "reml", "GCV.Cp": "gcv"}
_TEST_COLUMNS = ("edf", "ref_df", "statistic", "p_value")


@public
def gam(
    formula: Any,
    data: Any,
    family: str = "gaussian",
    *,
    method: str = "reml",
    select: bool = False,
    knots: Mapping[str, Any] | None = None,
    link: str | None = None,
    theta: float | None = None,
    power: float | None = None,
    weights: Any = None,
    subset: Any = None,
    contrasts: Mapping[str, Any] | None = None,
    env: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> "AdditiveFit":
    """Fit a generalised additive model, as mgcv's `gam` does.

    Args:
        formula: As in `glm`, with smooths: s(x), s(x, by = g), s(g, bs = "re"), te(x, z) or ti(x, z).
        data: As in `lm`.
        family: As in `glm`.
        method: How smoothness is chosen: "reml", or "gcv" for mgcv's "GCV.Cp".
        select: Whether a smooth may shrink to nothing, and not only to a straight line.
        knots: For some variables, the two ends of a cycle or else all the knots.
        link: As in `glm`.
        theta: As in `glm`. By default it is chosen by REML, with the smoothness.
        power: As in `glm`, and chosen likewise.
        weights: As in `glm`.
        subset: As in `lm`.
        contrasts: As in `lm`.
        env: As in `lm`.
        progress: Whether a long call shows a bar.

    Returns:
        The fit, which adds `smooths`, `check_bases`, `edf` and `lam`.

    >>> fit = bh.gam("survived ~ sex + s(age)", bh.datasets.load("titanic"), "binomial")
    >>> fit.smooths()["term"].to_list()
    ['s(age)']
    """
    if str(method).upper() == "ML":
        raise BetahatError(
            'method must be "reml" or "gcv"; there is no "ML". To compare models with different terms, '
            "use their aic, which allows for the choice of smoothness, or select=True."
        )
    settings = AdditiveSettings(
        read_family(family, link, theta=theta, power=power),
        choose("method", _R_METHODS.get(str(method), method), METHODS),
        bool(select),
        read_knots(knots),
    )
    with progress_bar.task("gam", progress):
        model = prepare(
            formula,
            data,
            weights,
            subset,
            contrasts=contrasts,
            env=env,
            most_columns=MAX_ADDITIVE_COLUMNS,
            streams=True,
            knots=settings.knots,
        )
        return settings.fit(model)


class AdditiveSettings(NamedTuple):
    family: Family
    method: str
    select: bool
    knots: Mapping[str, Floats]

    @property
    def criterion(self) -> str:
        """GCV cannot choose a family's parameter. As in mgcv, REML then chooses everything."""
        return "reml" if self.family.estimates_parameter else self.method

    def fit(self, model: Model) -> "AdditiveFit":
        response, penalties = (
            read_response(model, self.family),
            penalties_of(model.design, select=self.select),
        )

        def search(wild: WildRows | None) -> Smoothed:
            return SmoothingProblem(*set_up(response, wild=wild), penalties, METHODS[self.criterion]).solve()

        with model.solving():
            problem, shrunk, lams, posterior = despite_wild_rows(response, search)
        fields = concluded(problem, shrunk, dict(zip(penalties.names, lams.tolist(), strict=True)))
        settings = self._replace(family=problem.likelihood.family)
        fit = AdditiveFit(response.model, settings, *fields, posterior)
        for note in fit._overfitting_notes:
            warn(note)
        return fit


@dataclass(frozen=True, eq=False, repr=False)
class AdditiveFit(ShrunkFit):
    """The result of `gam`. Its covariance is the Bayesian one, mgcv's Vp."""

    title = "Generalised additive model"
    takes_smooths = True
    _centres_terms = False

    settings: AdditiveSettings
    # A loaded fit has none, and knows the figures that would come from it.
    _posterior: Posterior | None

    @property
    def lam(self) -> dict[str, float]:
        """The smoothing parameters by name, on the scale of mgcv's `sp`."""
        return dict(self._outcome.lam)

    @figure
    def dispersion(self) -> float:
        """1 where the family fixes it; otherwise Pearson's estimate, with Fletcher's (2012) correction.

        As in mgcv's tw(), REML estimates it where it estimates the Tweedie power.
        """
        family = self.family_instance
        if family.is_linear or not family.estimates_dispersion:
            return self._pearson_dispersion()
        if family.estimates_parameter and self._posterior is not None:
            return self._posterior.reml_dispersion

        def skew(rows: FittedRows) -> float:
            mean = family.link.mean(rows.link)
            return float((family.distribution.log_variance_slope(mean) / mean.slope) @ (rows.y - mean.value))

        return self._pearson_dispersion() / max(1 + float(self._total(skew)) / self.nobs, 0.1)

    @property
    def _overfitting_notes(self) -> list[str]:
        """With nothing left to explain, a criterion is least where the penalties all but vanish."""
        if not self._outcome.lam:
            return []
        # Outcomes whose joint probability is above a half are each on their own side of the curve.
        if self.family_instance.name == "binomial" and self.deviance < log(4) and self.loglik > -log(2):
            problem = "separate the outcomes completely"
        elif self.df_residual < 0.01:
            problem = "pass through every row"
        else:
            return []
        return [f"The smooths {problem}, so bands and tests mean little. Lower k, or drop terms."]

    @figure
    def _corrected_edf(self) -> float:
        assert self._posterior is not None
        with self.model.solving():
            return self._posterior.corrected_edf(self.dispersion)

    @property
    def _parameters(self) -> float:
        return super()._parameters - self.edf + self._corrected_edf

    @figure
    def test_df_residual(self) -> float:
        """For comparing deviances. It allows for the bias of smoothing and for choosing the lambdas."""
        assert self._posterior is not None
        return self.nobs - float(self._posterior.ref_dfs.sum()) - (self._corrected_edf - self.edf)

    @property
    def vanishing_smooths(self) -> list[str]:
        """Those that their penalties can shrink to nothing."""
        penalties = penalties_of(self.model.design, select=self.settings.select)
        is_penalised = (penalties.lams != 0) @ penalties.weights > 0
        return [term.name for term in self.smooth_terms if is_penalised[term.columns].all()]

    @cached_property
    def smooth_terms(self) -> list[SmoothTerm]:
        """A smooth, or one level's curve, for each row of `smooths`."""
        return smooth_terms(self.model.design)

    @property
    def _tabulated(self) -> slice:
        return slice(self.smooth_terms[0].columns.start if self.smooth_terms else None)

    @figure
    def smooth_tests(self) -> Floats:
        """The columns of `smooths` after the first, as rows."""
        posterior, dispersion, rows = self._posterior, self.dispersion, []
        assert posterior is not None
        df = self.df_residual if self.family_instance.estimates_dispersion else np.inf
        is_random = np.zeros(len(posterior.kept), dtype=bool)
        for term in self.smooth_terms:
            is_random[posterior.within(term.columns)] = not term.variable.smooth.margins
        with self.model.solving():
            for term in self.smooth_terms:
                coordinates = posterior.within(term.columns)
                ref_df, statistic, p_value = posterior.test(coordinates, is_random, dispersion, df)
                statistic /= ref_df if ref_df and df < np.inf else 1.0
                rows.append([posterior.edfs[coordinates].sum(), ref_df, statistic, p_value])
        return np.array(rows).reshape(-1, len(_TEST_COLUMNS)).T

    def smooths(self) -> DataFrame:
        """Each smooth's effective degrees of freedom, and Wood's (2013) test that it is zero.

        Returns:
            A table with the columns `term edf ref_df statistic p_value`. The statistic is an F where the
            dispersion is estimated, and otherwise a chi-square.

        >>> bh.gam("Life.Exp ~ s(Murder)", bh.datasets.load("states")).smooths()["edf"].round(1).to_list()
        [1.0]
        """
        names = [term.name for term in self.smooth_terms]
        return make_table(
            self.model.library,
            {"term": names, **dict(zip(_TEST_COLUMNS, self.smooth_tests.copy(), strict=True))},
        )

    @figure
    def _patterns(self) -> Floats:
        """Each smooth's k-index, and its p-value."""
        terms, nobs = self.smooth_terms, self.nobs
        if self._is_perfect or not any(term.variable.smooth.margins for term in terms):
            return np.full((2, len(terms)), np.nan)

        def work(rows: FittedRows) -> list[Floats]:
            sample = self._rows_in(basis_size.sample_of(rows.model, nobs))
            residuals = sample.residuals("pearson")
            return [basis_size.points_and_residuals(term, sample.frame, residuals) for term in terms]

        found = self.model.over(
            self._for_parts(work), lambda *parts: [np.hstack(pair) for pair in zip(*parts, strict=True)]
        )
        return np.transpose([basis_size.pattern_test(one) for one in found])

    @property
    def _bases(self) -> dict[str, Any]:
        sizes = np.array([term.columns.stop - term.columns.start for term in self.smooth_terms], np.int64)
        edf, (k_index, p_value) = self.smooth_tests[0].copy(), self._patterns.copy()
        return {
            "term": [term.name for term in self.smooth_terms],
            "max_edf": sizes,
            "edf": edf,
            "k_index": k_index,
            "p_value": p_value,
            "too_small": basis_size.looks_too_small(edf / sizes, p_value),
        }

    def check_bases(self) -> DataFrame:
        """Whether each smooth's basis is large enough, as mgcv's `k.check` asks.

        Too small a basis leaves neighbouring rows with like residuals. The check uses the Pearson
        residuals of a fixed sample of about 5,000 rows at most. A random effect has no check.

        Returns:
            A table with the columns `term max_edf edf k_index p_value too_small`. `k_index` is the variance
            between neighbours over the whole variance. `too_small` is true if `p_value` is below 0.001, or
            below 0.01 where `edf` is above 80% of `max_edf`.

        >>> bh.gam("Life.Exp ~ s(Murder)", bh.datasets.load("states")).check_bases()["too_small"].to_list()
        [False]
        """
        return make_table(self.model.library, self._bases)

    @property
    def notes(self) -> list[str]:
        bases = self._bases
        names = [name for name, is_small in zip(bases["term"], bases["too_small"], strict=True) if is_small]
        note = (
            f"The basis may be too small for {listing(names)}: neighbouring rows have like residuals. "
            "Refit with k doubled, as far as the distinct values allow. If the pattern stays, look for a "
            "missing term or correlated errors."
        )
        return self._overfitting_notes + [note] * bool(names) + super().notes

    @property
    def details(self) -> list[str]:
        how = self.settings.criterion.upper()
        return [
            f"Smoothness chosen by {how}; effective degrees of freedom: {text.degrees(self.edf)}",
            *super().details,
        ]

    def _smooth_table(self) -> list[text.Part]:
        rows = [
            [term.name, *map(text.number, figures), text.p_value(p), text.stars(p)]
            for term, (*figures, p) in zip(self.smooth_terms, self.smooth_tests.T, strict=True)
        ]
        header = [
            "",
            "edf",
            "Ref. df",
            "F" if self.family_instance.estimates_dispersion else "Chi-sq",
            "p-value",
            "",
        ]
        return ["Smooths:", text.Table(header, rows, words=(0, 5)), ""] if rows else []

    def _coefficient_tables(self) -> list[text.Part]:
        return [*super()._coefficient_tables(), *self._smooth_table()]

    def _brief(self) -> list[text.Part]:
        return [
            Coefficients(self._names[self._tabulated], self.predictor.coefficients[self._tabulated]).table,
            "",
            *self._smooth_table()[:-1],
        ]

    @classmethod
    def _saved_form(cls, model: Model) -> Codec:
        def opened(settings: AdditiveSettings, known: Any, **parts: Any) -> AdditiveFit:
            solution, structure, outcome = parts.values()
            return cls(model, settings, solution, structure, outcome, None, known=known)

        parts: saved.Fields = {
            "settings": record(
                AdditiveSettings,
                family=saved.FAMILY,
                method=one_of(METHODS),
                select=FLAG,
                knots=mapping(array("")),
            ),
            **saved_fields(model, mapping(NUMBER)),
        }
        count = len(smooth_terms(model.design))
        figures: saved.Fields = {
            "smooths": ("smooth_tests", array(len(_TEST_COLUMNS), count)),
            "bases": ("_patterns", array(2, count)),
            "corrected_edf": ("_corrected_edf", NUMBER),
            "test_df_residual": NUMBER,
        }
        return saved.form(opened, parts, saved.OF_FAMILY | figures)
