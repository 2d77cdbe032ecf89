"""A model on rows other than its own: opening them, and giving a result for each, at once or lazily."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from numbers import Real
from os import PathLike
from typing import Any

import numpy as np

from betahat.data.opening import as_table, new_records, open_data, table_of_matrix
from betahat.data.results import DataFrame, make_table
from betahat.data.streams.source import Source
from betahat.data.table import Table
from betahat.design.evaluation import evaluate_weights, new_frame, with_responses
from betahat.design.expressions.learners import treating_unseen, unseen_levels
from betahat.design.expressions.plan import Plan, columns_known, columns_read, require_columns
from betahat.design.frame import ResponsePlan
from betahat.design.inputs import names_read, per_row
from betahat.design.model import Model
from betahat.errors import DataError, worded
from betahat.support.arrays import Floats

UNSEEN = ("error", "missing")

Work = Callable[[Table], dict[str, Any]]


def columns_needed(model: Model, plans: Iterable[Plan] | None = None) -> list[str]:
    """The columns of the data that the plans read. By default those are the plans of the right side."""
    names = (name for plan in (model.plans if plans is None else plans) for name in columns_read(plan))
    return [name for name in dict.fromkeys(names) if name in model.inputs.table]


def open_new(
    model: Model, newdata: Any, plans: Iterable[Plan] | None = None, weights: Any = None
) -> Table | Source:
    """New data, and perhaps its weights. A file's columns are read as the kinds met in training."""
    plans = list(model.plans if plans is None else plans)
    newdata = new_records(
        newdata, [*(name for plan in plans for name in columns_read(plan)), *names_read(weights)]
    )
    is_matrix = model.matrix_names and not isinstance(newdata, str | PathLike | Table | Source)
    opened = table_of_matrix(newdata, model.matrix_names) if is_matrix else open_data(newdata)
    if hasattr(opened, "expecting"):
        factors = (variable for variable in model.design.variables.values() if variable.levels)
        levels = {name: factor.levels or () for factor in factors for name in columns_read(factor.plan)}
        opened = opened.expecting(columns_known(plans, levels))
    return opened


def new_table(model: Model, newdata: Any) -> Table:
    return as_table(open_new(model, newdata))


def on_table(model: Model, table: Table, unseen: str | None = None) -> Model:
    """The same design on the rows of a table that it can be computed for."""
    design = model.design
    with treating_unseen(unseen or unseen_levels.get()):
        return model.with_frame(new_frame(design.variables, design.terms.offsets, table, model.inputs.env))


def scored_on(model: Model, table: Table) -> Model:
    """The same design on the rows of a table that also have a response."""
    if (plan := model.response_plan) is None:
        raise DataError(f"The model cannot compute its response, {model.response_label}, for new rows.")
    frame = with_responses(on_table(model, table).frame, plan, model.response_label, model.inputs)
    if not len(frame):
        raise DataError("The new data has no row with all that the model uses.")
    return model.with_frame(frame)


def with_any_responses(new: Model, plan: ResponsePlan | None) -> Model | None:
    """Those of some new rows that have a response, if their table has its columns, with any weights there."""
    table, inputs = new.frame.table, new.inputs
    if plan is None or not all(name in table or name in inputs.env for name in columns_read(plan.plan)):
        return None
    names = [name for name in names_read(inputs.weights) if name in inputs.table]
    is_weighted = bool(names) and all(name in table for name in names)
    inputs = replace(inputs, weights=inputs.weights if is_weighted else None)
    return new.with_frame(with_responses(new.frame, plan, new.response_label, inputs))


def weights_as_fitted(model: Model, data: Table | Source) -> str | None:
    """The fit's own expression for its weights, which a prediction band needs of the new rows too."""
    given, table = model.inputs.weights, model.inputs.table
    if not model.counts.is_weighted:
        return None
    if isinstance(given, str) and all(name in data for name in names_read(given) if name in table):
        return given
    raise DataError(
        "The fit is weighted, so a prediction band depends on the new rows' weights. "
        + (f"Give them the columns of {given!r}, or pass" if isinstance(given, str) else "Pass")
        + worded(" weights=, a number or one for each row.", " --weights, a column or an expression.")
    )


def weights(model: Model, given: Any) -> Floats | float:
    """Those of the model's rows: as given, or else as they were fitted with."""
    frame = model.frame
    frame.require_same_order("weights", given)
    if (
        read := per_row(np.full(frame.table.height, given) if isinstance(given, Real) else given, "weights")
    ) is None:
        return 1.0 if frame.weights is None else frame.weights
    values = evaluate_weights(read, frame.table, model.inputs.env)[frame.in_table(slice(None))]
    if (values <= 0).any():
        raise DataError("The weights of new rows must be above zero.")
    return values


def weight_columns(given: Any, data: Table | Source) -> list[str]:
    """What must be read of streamed data for the weights of a band."""
    if isinstance(data, Source) and not isinstance(given, Real | str | None):
        raise DataError(
            "With streamed data, weights must be a number, a column or an expression, not an array."
        )
    return [name for name in names_read(given) if name in data]


def _at_once(data: Table | Source, names: Sequence[str], work: Work) -> dict[str, Floats]:
    if isinstance(data, Table):
        return work(data)
    parts = data.fold(names, lambda table: [work(table)], list.__iadd__) or []
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _lazily(data: Table | Source, names: Sequence[str], work: Work) -> DataFrame | None:
    """With the data's own columns, since another run of a query may give its rows in another order."""
    if isinstance(data, Table):
        return None
    require_columns(names, data)

    def with_results(table: Table) -> DataFrame:
        # Tables take text as lists.
        return table.beside(
            None, {name: x.tolist() if x.dtype == object else x for name, x in work(table).items()}
        )

    return data.mapped(data.names, with_results) if data.is_lazy else None


def predictions(data: Table | Source, names: Sequence[str], work: Work) -> Any:
    """An array of the columns that `work` gives or, for a lazy table, that table with them.

    `names` are the columns needed.
    """
    if (lazy := _lazily(data, names, work)) is not None:
        return lazy
    columns = _at_once(data, names, work)
    return columns["fit"] if "fit" in columns else np.column_stack(list(columns.values()))


def table_by_rows(data: Table | Source, names: Sequence[str], work: Work, library: str) -> DataFrame:
    if (lazy := _lazily(data, names, work)) is not None:
        return lazy
    columns = _at_once(data, names, work)
    return data.aligned(None, columns, library) if isinstance(data, Table) else make_table(library, columns)
