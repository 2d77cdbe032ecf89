"""The command that adds a saved model's predictions to a table."""

from collections.abc import Callable, Iterator
from typing import Any

import betahat as bh
from betahat.cli.arguments import UsageError
from betahat.cli.invocation import Invocation
from betahat.data.table import Table
from betahat.design.expressions.plan import require_columns
from betahat.design.model import Model
from betahat.design.response_scales import undo
from betahat.errors import BetahatError, in_part
from betahat.models.fit import BandedFit, ModelFit, weight_columns
from betahat.support import progress
from betahat.support.arrays import Floats

Work = Callable[[Table], dict[str, Floats]]


def predict(invocation: Invocation) -> str:
    from betahat.cli import export
    from betahat.saving.file import model_of

    arguments = invocation.arguments
    if not arguments.interval:
        invocation.refuse(["level", "weights"], "without --interval")
    if arguments.output in ("-", "/dev/stdout"):
        arguments.output = None
    write = export.writer(arguments.output)
    invocation.check_outputs("output", inputs=[arguments.model])
    saved = bh.load(arguments.model)
    model = model_of(saved)
    if isinstance(saved, ModelFit):
        invocation.refuse(["lam"], "to this model, which is not a lasso")
        plans, names = saved._plans, saved._predictors
    else:
        plans, names = model.plans, model.predictors()
    work = _band(invocation, saved) if arguments.interval else _means(invocation, saved, model)
    data = model.open_new(invocation.open_data(), plans)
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
    if not isinstance(saved, BandedFit):
        raise BetahatError("A network or a lasso has no intervals. Leave out --interval.")
    options = invocation.given("level", "weights", "back_transform")

    def work(table: Table) -> dict[str, Floats]:
        band = saved.interval(table, invocation.arguments.interval, **options)
        return {name: band[name].to_numpy() for name in ("fit", "lower", "upper")}

    return work


def _means(invocation: Invocation, saved: Any, model: Model) -> Work:
    at = () if isinstance(saved, ModelFit) else (_lambda(saved, invocation.arguments.lam),)
    if not invocation.arguments.back_transform:
        return lambda table: {"fit": saved.predict(table, *at)}
    assert model.design.terms.response is not None
    inverse = undo(model.design.terms.response, ())
    return lambda table: {"fit": inverse.value(saved.predict(table, *at))}


def _lambda(saved: Any, wanted: float | str | None) -> float:
    if isinstance(wanted, float):
        return wanted
    if not isinstance(saved, bh.CrossValidation):
        raise UsageError("this path was not cross-validated, so --lam must give one of its lambdas")
    if wanted not in (None, "1se", "min"):
        raise UsageError("--lam is 1se, min or a number")
    return saved.lam_min if wanted == "min" else saved.lam_1se
