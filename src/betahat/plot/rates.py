"""A response less its offset: a rate, if the offset is the logarithm of an exposure."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from betahat.data.opening import as_table
from betahat.data.table import Table
from betahat.errors import already_warned
from betahat.formula.syntax import Call, Name, deparse
from betahat.inference.predictors import columns_in
from betahat.models.fit import Fit
from betahat.plot import reading
from betahat.support.arrays import Floats


def has_rate(fit: Fit) -> bool:
    """Whether it has an offset that can be taken out of a response. Under a logit link, say, none can."""
    return bool(fit.model.design.terms.offsets) and fit.family_instance.link.name in ("log", "identity")


def exposures(fit: Fit) -> list[str]:
    """The predictors that only the offset reads, and on which a rate therefore does not depend."""
    read = columns_in(fit.model.design, [fit.model.design.terms.variables])
    return [name for name in fit.predictors if name not in read] if has_rate(fit) else []


def rate_name(fit: Fit, response: str) -> str:
    """Such as "claims / holders". `response` names the response in its original units."""
    terms, is_log_link = fit.model.design.terms, fit.family_instance.link.name == "log"
    log = reading.logged_response(fit)
    # The logarithm that an offset must be for it to cancel the response's or the link's.
    cancels = None if bool(log) == is_log_link else log.function.removeprefix("np.") if log else "log"
    for label in terms.offsets:
        call = terms.expressions[label]
        assert isinstance(call, Call)
        offset = call.arguments[0]
        inner = reading.logged(offset)
        if inner and isinstance(offset, Call) and offset.function.removeprefix("np.") == cancels:
            sign, offset = "/", inner
        elif log or is_log_link:
            return f"{response}, at offset 0"
        else:
            sign = "−"
        response += f" {sign} {offset.name if isinstance(offset, Name) else f'({deparse(offset)})'}"
    return response


def without(fit: Fit, values: Floats, offset: Floats) -> Floats:
    """Values on the scale of `fitted`, with an offset taken out."""
    return values / np.exp(offset) if fit.family_instance.link.name == "log" else values - offset


def offset_in(fit: Fit, table: Table) -> Floats:
    with already_warned():
        frame = fit.predictor.on(fit.model, table).frame
    return frame.scatter(frame.full_offset)


def offset_held(fit: Fit, held: Mapping[str, Any]) -> Floats:
    """The offset that each row used would have at these exposures."""
    frame, given = fit.rows.frame, as_table(held)
    values = {name: given.column(name) for name in held}
    return offset_in(fit, frame.table.edited(fit.predictors, frame.rows, values))
