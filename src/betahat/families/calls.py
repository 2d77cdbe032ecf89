"""A family as R writes it: poisson, Gamma(log), binomial(link = "probit") or negative.binomial(2)."""

import re
from typing import NamedTuple

from betahat.errors import BetahatError, setting

_CALL = r"\s*(?:\w+::)?([\w.]+)\s*(?:\((.*)\)\s*)?"
_ARGUMENT = r"""\s*(?:([\w.]+)\s*=\s*)?(["']?)([\w/^.+-]+)\2\s*"""
_NUMBER = r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|inf)"
_FAMILIES = {
    "inverse.gaussian": "inverse_gaussian",
    "tw": "tweedie",
    **dict.fromkeys(
        ("negative.binomial", "negativebinomial", "glm.nb", "nb", "negbin", "nbinom2"), "negative_binomial"
    ),
}
# The numbers that a call may hold, in R's order, and their other names.
_NUMBERS = {"negative_binomial": ("theta",), "tweedie": ("var.power", "link.power")}
_PARAMETERS = {"theta": "theta", "var.power": "power", "power": "power", "p": "power"}
_POWER_LINKS = {0.0: "log", 0.5: "sqrt", 1.0: "identity"}


class FamilyCall(NamedTuple):
    name: str
    link: str | None
    parameters: dict[str, float]


def read_call(text: str, link: str | None) -> FamilyCall:
    """`link` is one that was given beside the text. The caller checks the names."""
    if not (call := re.fullmatch(_CALL, text)):
        return FamilyCall(text, None, {})
    name = _FAMILIES.get(call[1].lower(), call[1].lower())
    inner, numbers = None, dict[str, float]()
    for argument in call[2].split(",") if (call[2] or "").strip() else ():
        if not (found := re.fullmatch(_ARGUMENT, argument)):
            return FamilyCall(text, None, {})
        key, _, value = found.groups()
        is_number = re.fullmatch(_NUMBER, value, re.IGNORECASE)
        key = key or next(
            (free for free in _NUMBERS.get(name, ()) if is_number and free not in numbers), "link"
        )
        if key == "link" and inner is None:
            inner = value
        elif is_number and key in (*_PARAMETERS, *_NUMBERS.get(name, ())) and key not in numbers:
            numbers[key] = float(value)
        else:
            raise BetahatError(f"In the family {text!r}, the argument {argument.strip()} is not understood.")
    # statmod's tweedie, unlike mgcv's Tweedie, has the link μ^(1 - power) unless it is told otherwise.
    has_statmod_link = call[1] == "tweedie" and "var.power" in numbers and not (inner or link)
    if "link.power" in numbers or has_statmod_link:
        inner = _POWER_LINKS.get(numbers.pop("link.power", -1.0))
        if inner is None:
            logged = f"tweedie(var.power = {numbers.get('var.power', 1.5):g}, link.power = 0)"
            raise BetahatError(
                f"In R, {text} has a link that is not offered: link.power may be 0, 0.5 or 1. "
                f"For the log link, write {setting('family', logged)}."
            )
    return FamilyCall(name, inner, {_PARAMETERS[key]: value for key, value in numbers.items()})
