"""Writing and opening a model's file."""

import json
import os
import stat
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from betahat.design.expressions.functions import is_builtin
from betahat.design.expressions.user import Environment
from betahat.design.frame import each_of
from betahat.design.model import Model
from betahat.errors import BetahatError, FormulaError, already_warned, listing, worded
from betahat.formula.parser import parse_expression, parse_formula
from betahat.formula.syntax import Call, Expression, walk
from betahat.saving.checksum import checksum, has_checksum
from betahat.saving.codec import Codec, require
from betahat.saving.design import read_design, read_model, write_model
from betahat.saving.plans import TEXTS
from betahat.support.atomic import replacing

FORMAT = "betahat model"
VERSION = 2
MAX_BYTES = 2_000_000_000
_encode = json.JSONEncoder(allow_nan=False, check_circular=False).encode


def _users_functions(formula: str, model: Model) -> list[str]:
    parsed, inputs = parse_formula(formula), model.inputs
    parts: list[Expression | None] = [parsed.response, parsed.predictors]
    for given in (inputs.weights, *each_of(inputs.cluster), inputs.subset, inputs.time):
        if isinstance(given, str):
            with suppress(FormulaError):  # It is a column's name.
                parts.append(parse_expression(given))
    called = {node.function for part in parts if part for node in walk(part) if isinstance(node, Call)}
    return sorted(function for function in called if callable(inputs.env.get(function)))


def _as_fitted(env: Environment, needed: tuple[str, ...]) -> Environment:
    """`env` without any function that would hide a built-in one that the model was fitted with."""
    if not env:
        return env
    return Environment(
        {
            name: value
            for name, value in env.items()
            if name in needed or not (callable(value) and (is_builtin(name) or name.startswith("SS")))
        }
    )


def write(
    path: str | os.PathLike[str],
    kind: str,
    model: Model,
    formula: str,
    names: Iterable[str],
    stored: Callable[[], Any],
) -> None:
    """`names` are the columns that predictions need, and `stored` gives what is particular to the kind."""
    with replacing(path) as file, already_warned(), np.errstate(all="ignore"):
        content = {
            "format": FORMAT,
            "version": VERSION,
            "kind": kind,
            "formula": formula,
            "functions": _users_functions(formula, model) if model.inputs.env else [],
            **write_model(model, names),
            "fit": stored(),
        }
        try:
            read_design(content)
        except ValueError as error:
            raise BetahatError(f"The model is not saved, because it would not open again: {error}") from None
        lines = ",\n".join(f'"{key}": {_encode(value)}' for key, value in content.items())
        digest = checksum("{" + lines + "}")
        file.write(f'{{\n{lines},\n"checksum": "{digest}"\n}}\n'.encode())


def _bytes(path: str) -> bytes:
    try:
        if not stat.S_ISREG((status := os.stat(path)).st_mode):
            raise BetahatError(f"{path} is a folder, a pipe or a device, not a saved model.")
        if status.st_size > MAX_BYTES:
            raise BetahatError(f"{path} is too large to be a saved model: the limit is {MAX_BYTES:,} bytes.")
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        hint = (
            worded(" load opens a saved model; bh.datasets.load gives the example data.", "")
            * path.isidentifier()
        )
        raise BetahatError(f"{path} cannot be read: {error.strerror or error}.{hint}") from None


def _content(path: str, data: bytes) -> dict[str, Any]:
    try:
        content = json.loads(data)
    except (ValueError, RecursionError) as error:
        if data[:100].lstrip()[:1] not in (b"{", b"[", b""):
            raise BetahatError(
                f"{path} is not a saved model: it is not JSON. "
                + worded("To open a file of data, use bh.read.", "The model comes first, and then the data.")
            ) from None
        raise BetahatError(
            f"{path} is not a saved model, or is damaged or cut short: it is not JSON ({error})."
        ) from None
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise BetahatError(f"{path} is JSON, but not a model that betahat saved.")
    if isinstance(version := content.get("version"), int | float) and version > VERSION:
        raise BetahatError(
            f"{path} has format version {version}, from a newer betahat. "
            f"This one reads up to {VERSION}. Upgrade it."
        )
    return content


def _from_version_1(stored: Any) -> Any:
    """Convert the content of a version 1 file, which counted every time in days in UTC."""
    if isinstance(stored, list):
        return (
            stored if not stored or type(stored[0]) is float else [_from_version_1(item) for item in stored]
        )
    if not isinstance(stored, dict):
        return stored
    fields = {key: _from_version_1(value) for key, value in stored.items()}
    if fields.get("type") == "column":
        fields["clock"] = {"kind": "any", "zone": None} if fields["kind"] in ("number", "date") else None
    if fields.get("type") == "function" and fields["function"] == "as.Date":
        fields["function"] = "as.Date.1"
    if "rows_without_neighbours" in fields:  # A smoother, whose bands had no bias correction.
        fields["noise"] = None
    if "matrix_columns" in fields:
        fields |= {"subset": None, "serial": None} | {
            key: [] for key in ("smooths", "absorbed", "instrumented", "instruments", "random")
        }
    if "left_out" in fields:
        fields["response"] = None
    if "rows_not_separated" in fields:  # A GLM, which was not tested for overdispersion.
        fields["overdispersion"] = None
    if "looks_across_rows" in fields:  # A nonlinear fit, which had no robust covariance.
        fields |= {"perfect": False, "vcov": "classical", "robust_covariance": None}
    return fields


def read(
    path: str | os.PathLike[str],
    env: Mapping[str, Any] | None,
    form_of: Callable[[str], Callable[[Model], Codec]],
) -> Any:
    """`form_of` gives the saved form of a kind of result, by its name."""
    if not isinstance(path, str | os.PathLike):
        raise BetahatError(f"load takes a file's path; got a {type(path).__name__}.")
    name, given = os.path.expanduser(os.fsdecode(path)), Environment(env)
    content = _content(name, data := _bytes(name))
    try:
        require(has_checksum(data, content.pop("checksum")), "its content does not match its checksum")
        require(content["version"] in (1, VERSION), "its version is not known")
        if content["version"] == 1:
            content = _from_version_1(content)
        needed = TEXTS.read(content["functions"], {})
        if not (lacking := [function for function in needed if not callable(given.get(function))]):
            form = form_of(content["kind"])
            with np.errstate(all="ignore"):
                model = read_model(content, _as_fitted(given, needed))
                return form(model).read(content["fit"], {"columns": model.design.width + 1})
    except (ValueError, TypeError, LookupError, ArithmeticError, RecursionError, MemoryError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise BetahatError(f"{name} is damaged: {problem}. Save the model again.") from None
    raise BetahatError(
        f"The model in {name} calls {listing(lacking)}, and a saved model holds no code. "
        f"Open it in Python with load(path, env={{{lacking[0]!r}: function}})."
    )
