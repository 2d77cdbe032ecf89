"""The command that adds a saved model's predictions to a table."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import betahat as bh
from betahat.cli.invocation import Invocation
from betahat.data.table import Table
from betahat.design.expressions.plan import require_columns
from betahat.design.model import Model
from betahat.design.new_data import open_new, weight_columns
from betahat.design.response_scales import undo
from betahat.errors import BetahatError, DataError, UsageError, in_part, listing
from betahat.inference.requirements import has_random_effects
from betahat.models.fit import Fit
from betahat.support import progress
from betahat.support.arrays import Floats

Work = Callable[[Table], dict[str, Floats]]


def predict(invocation: Invocation) -> str:
    from betahat.cli import export

    arguments = invocation.arguments
    if not arguments.interval:
        invocation.refuse(["level", "weights"], "without --interval")
    if arguments.output in ("-", "/dev/stdout"):
        arguments.output = None
    write = export.writer(arguments.output)
    invocation.check_outputs("output", inputs=[arguments.model])
    saved = bh.load(arguments.model)
    fit = saved if isinstance(saved, Fit) else None
    is_mixed = fit is not None and has_random_effects(fit)
    if not is_mixed:
        invocation.refuse(["no_random"], "to this model, which has no random effects")
    if fit:
        invocation.refuse(["lam"], "to this model, which is not a lasso")
        fit = fit.population if arguments.no_random else fit
        model, names, has_bands = fit.model, fit.predictors, fit.has_bands
        plans, means = fit.predictor.plans(model), fit.predict
    else:
        model, names, has_bands = saved.path.model, saved.path.predictors, False
        plans, means = None, partial(saved.predict, lam=_lambda(saved, arguments.lam))
    if arguments.back_transform and fit and fit.levels:
        raise UsageError("--back-transform does not apply to a model of categories")
    if arguments.interval and not has_bands:
        raise BetahatError("This kind of model has no intervals. Leave out --interval.")
    means = partial(means, **invocation.given("unseen"))
    work = _band(invocation, fit) if arguments.interval else _means(means, model, arguments.back_transform)
    if fit and fit.levels:
        work = _with_class(work if arguments.interval else _chances(means, fit), means)
    data = open_new(model, invocation.open_data(), plans)
    if fit and is_mixed:
        require_columns(fit.population.predictors, data)
        if absent := [name for name in names if name not in data]:
            raise DataError(
                f"The data lacks {listing(absent)}, which the random effects need. "
                "To predict for a typical group, add --no-random."
            )
    require_columns(names, data)
    write(_predicted(data, [*names, *weight_columns(arguments.weights, data)], work))
    return ""


def _predicted(data: Any, names: list[str], work: Work) -> Iterator[tuple[Any, dict[str, Floats]]]:
    """Each file, or each part of one, with its new columns."""
    rows = 0
    with progress.task("predict") as task:
        for table in data.whole_rows(names):
            task.show_pass(rows := rows + table.height, None, unit="row")
            with in_part(table.place.name, table.place.first_row):
                columns = work(table)
            yield table, columns


def _band(invocation: Invocation, saved: Any) -> Work:
    options = invocation.given("level", "weights", "back_transform", "unseen")

    def work(table: Table) -> dict[str, Floats]:
        band = saved.interval(table, invocation.arguments.interval, **options)
        return {name: band[name].to_numpy() for name in band.columns if not name.startswith("std_error")}

    return work


def _means(predict: Callable[[Table], Floats], model: Model, back_transform: bool) -> Work:
    if not back_transform:
        return lambda table: {"fit": predict(table)}
    assert model.design.terms.response is not None
    inverse = undo(model.design.terms.response, ())
    return lambda table: {"fit": inverse.value(predict(table))}


def _chances(predict: Callable[[Table], Floats], saved: Fit) -> Work:
    return lambda table: saved.family_instance.columns("fit", predict(table).T)


def _with_class(work: Work, predict: Callable[..., Floats]) -> Work:
    return lambda table: work(table) | {"class": predict(table, scale="class")}


def _lambda(saved: Any, wanted: float | str | None) -> float:
    if isinstance(wanted, float):
        return wanted
    if saved is saved.path:
        raise UsageError("this path was not cross-validated, so --lam must give one of its lambdas")
    if wanted not in (None, "1se", "min"):
        raise UsageError("--lam is 1se, min or a number")
    return float(saved.lam_min if wanted == "min" else saved.lam_1se)
