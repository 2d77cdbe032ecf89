"""The commands that fit models. Each returns what is to be printed."""

import os
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from typing import Any

import betahat as bh
from betahat.cli.invocation import Invocation
from betahat.cli.model_flags import (
    SEED,
    SHARED,
    has_anova,
    has_tests,
    parameters,
    read_flags,
    typed_flags,
    values_by_name,
)
from betahat.cli.printing import (
    as_json,
    coefficients_and_figures,
    lasso_choices,
    lasso_for_file,
    tests_for_file,
    tests_table,
)
from betahat.data.paths import files_named
from betahat.errors import FormulaError, UsageError, spelled
from betahat.formula.parser import parse_formula
from betahat.formula.reading import names_random_effects
from betahat.models.registry import FITS

_SEARCH_OPTIONS = {
    "step": {"criterion", "direction", "link", "model"},
    "eliminate": {"criterion", "link", "model"},
    "subsets": {"criterion", "max_size", "unit"},
    "lasso": {"folds", "seed"},
}


def _shared_options(invocation: Invocation) -> dict[str, Any]:
    options, kind = invocation.given(*SHARED), invocation.given("model").get("model")
    if options.get("family") == "gaussian" and not (kind and "family" in parameters(kind)):
        del options["family"]
    if "contrasts" in options:
        options["contrasts"] = values_by_name("contrasts", options["contrasts"])
    return options


def _default_kind(formula: str, *, has_family: bool) -> str:
    with suppress(FormulaError):  # It is reported once the other arguments have been checked.
        if names_random_effects(parse_formula(formula).predictors):
            return "glmer" if has_family else "lmer"
    return "glm" if has_family else "lm"


def _fitter(
    invocation: Invocation, formula: str, can_test: Callable[[str], bool] | None = None
) -> "partial[Any]":
    """The fitting function with its options, which then takes a formula and data."""
    shared = _shared_options(invocation)
    kind = invocation.given("model").get("model") or _default_kind(
        formula, has_family=bool(shared.keys() & {"family", "link"})
    )
    if can_test and not can_test(kind):
        tested = ", ".join(filter(can_test, FITS))
        raise UsageError(f"the terms of {kind} cannot be tested; here, --model is one of {tested}")
    return partial(FITS[kind].function, **read_flags(kind, vars(invocation.arguments), shared))


def _data_for(invocation: Invocation, *formulas: str, inputs: Collection[str] = ()) -> Any:
    for formula in formulas:
        if os.path.exists(formula):
            raise UsageError(
                f"{formula} is a path, where a formula should be. The data comes first; "
                "put a formula, or a pattern of files, in quotes"
            )
    if not invocation.arguments.table:
        invocation.refuse(["exponentiate"], "without --table")
    invocation.check_outputs("save", "report", "table", "path_table", inputs=inputs)
    return invocation.open_data()


def write_table(invocation: Invocation, make: Callable[[], "bh.FormattedTable"], flag: str = "table") -> None:
    for path in invocation.given(flag).values():
        make().save(path)


def _write_coefficients(invocation: Invocation, fitted: Any) -> None:
    write_table(invocation, lambda: bh.table(fitted, **invocation.given("exponentiate")))


def _write_files(invocation: Invocation, model: Any, result: Any, **details: Any) -> None:
    if path := invocation.arguments.save:
        model.save(path)
    if path := invocation.arguments.report:
        bh.report.write(
            result, path, source=os.path.basename(invocation.source), warnings=invocation.warnings, **details
        )


def fit_formula(invocation: Invocation) -> Any:
    arguments, fitter = invocation.arguments, _fitter(invocation, invocation.arguments.formula)
    texts = (os.path.expanduser(value) for value in fitter.keywords.values() if isinstance(value, str))
    tables = [path for text in texts if os.path.exists(text) for path in files_named(text)]
    return fitter(arguments.formula, _data_for(invocation, arguments.formula, inputs=tables))


def fit(invocation: Invocation) -> str:
    arguments = invocation.arguments
    kind = FITS.get(arguments.model)
    if arguments.table and kind and not hasattr(kind.member(kind.class_name), "tidy"):
        raise UsageError(f"--table does not apply to the model {kind.name}, which has no coefficients")
    fitted = fit_formula(invocation)
    printed = as_json(coefficients_and_figures(fitted)) if arguments.json else repr(fitted.summary())
    _write_coefficients(invocation, fitted)
    _write_files(invocation, fitted, fitted)
    return printed


def anova(invocation: Invocation) -> str:
    arguments = invocation.arguments
    fitters = [partial(_fitter(invocation, formula, has_anova), formula) for formula in arguments.formulas]
    if len(arguments.formulas) > 1:
        invocation.refuse(["type"], "to a comparison of several formulas")
    data = _data_for(invocation, *arguments.formulas)
    fits = [fitter(data) for fitter in fitters]
    tests = bh.anova(*fits, type=arguments.type or 1).to_dicts()
    if len(fits) > 1:
        tests = [{"model": fitted.formula} | row for fitted, row in zip(fits, tests, strict=True)]
    write_table(invocation, lambda: tests_for_file(fits, tests, arguments.type or 1))
    if arguments.json:
        return as_json({"tests": tests})
    return tests_table(fits, tests, arguments.type or 1)


def select(invocation: Invocation) -> str:
    arguments, method = invocation.arguments, invocation.arguments.method
    unwanted = set().union(*_SEARCH_OPTIONS.values()) - _SEARCH_OPTIONS[method]
    invocation.refuse(sorted(unwanted), f"to the method {method}")
    if "model" in unwanted and (typed := typed_flags(vars(arguments))):
        raise UsageError(f"{spelled(min(typed))} does not apply to the method {method}")
    if method == "lasso":
        return _lasso(invocation)
    details = invocation.given("criterion") if method == "subsets" else {}
    if method == "subsets":
        search = _subsets(invocation)
        chosen, path = search.best(**details), search.tidy()
    else:
        search = _stepwise(invocation)
        chosen, path = search.fit, search.history
    if arguments.json:
        content = {"formula": chosen.formula, "path": path.to_dicts()}
        printed = as_json(content | coefficients_and_figures(chosen))
    else:
        verdict = f"The best by {arguments.criterion or 'bic'}:\n\n" if method == "subsets" else ""
        printed = f"{search!r}\n\n{verdict}{chosen.summary()!r}"
    _write_coefficients(invocation, chosen)
    write_table(invocation, lambda: bh.table(path), "path_table")
    _write_files(invocation, chosen, search, **details)
    return printed


def _stepwise(invocation: Invocation) -> Any:
    arguments, fitter = invocation.arguments, _fitter(invocation, invocation.arguments.formula, has_tests)
    if arguments.method == "eliminate":
        level = 0.05 if arguments.criterion is None else arguments.criterion
        if not (isinstance(level, float) and 0 < level < 1):
            raise UsageError("for eliminate, --criterion is the level of the tests, such as 0.05")
        return bh.eliminate(fitter(arguments.formula, _data_for(invocation, arguments.formula)), level)
    _check_criterion(arguments.criterion, ("aic", "bic"), or_number=True)
    full = fitter(arguments.formula, _data_for(invocation, arguments.formula))
    start = full
    if arguments.direction == "forward":
        # Recoding keeps the largest model's rows, whatever values are missing.
        start = full.settings.fit(full.model.recoded(full.model.design.terms.with_terms([])))
    scope = None if arguments.direction in (None, "backward") else full.terms
    return bh.step(start, scope, **invocation.given("direction", "criterion"))


def _subsets(invocation: Invocation) -> Any:
    arguments = invocation.arguments
    if "family" in (options := _shared_options(invocation)):
        raise UsageError(
            "subsets are searched for linear models only; with this --family, use another --method"
        )
    _check_criterion(arguments.criterion, ("bic", "aic", "cp", "adj_r_squared"))
    data = _data_for(invocation, arguments.formula)
    return bh.regsubsets(arguments.formula, data, **options, **invocation.given("max_size", "unit"))


def _lasso(invocation: Invocation) -> str:
    arguments = invocation.arguments
    invocation.refuse(["exponentiate"], "to the method lasso")
    options: dict[str, Any] = {"seed": SEED} | _shared_options(invocation) | invocation.given("folds", "seed")
    search = bh.cv_glmnet(arguments.formula, _data_for(invocation, arguments.formula), **options)
    write_table(invocation, lambda: lasso_for_file(search))
    write_table(invocation, lambda: bh.table(search), "path_table")
    _write_files(invocation, search, search)
    return lasso_choices(search, is_json=arguments.json)


def _check_criterion(criterion: object, words: tuple[str, ...], *, or_number: bool = False) -> None:
    if not (criterion is None or criterion in words or (or_number and isinstance(criterion, float))):
        raise UsageError(
            f"for this method, --criterion is one of {', '.join(words)}{' or a number' * or_number}"
        )
