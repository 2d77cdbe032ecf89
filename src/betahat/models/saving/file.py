"""Writing and opening a model's file."""

import hashlib
import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from betahat.atomic import replacing
from betahat.design.expressions.user import Environment
from betahat.errors import BetahatError, already_warned, listing
from betahat.formula.parser import parse_formula
from betahat.formula.syntax import Call, walk
from betahat.models.model import Model
from betahat.models.model_fit import ModelFit
from betahat.models.net import predictors
from betahat.models.net.cross_validation import CrossValidation
from betahat.models.net.path import Path
from betahat.models.saving import paths
from betahat.models.saving.codec import Codec, require
from betahat.models.saving.design import read_model, write_model
from betahat.models.saving.fits import KINDS
from betahat.models.saving.plans import TEXTS

FORMAT = "betahat model"
VERSION = 1
MAX_BYTES = 2_000_000_000

_PATHS = {"glmnet": (Path, paths.path_codec), "cv_glmnet": (CrossValidation, paths.cross_validation_codec)}


def _codec(kind: str, model: Model) -> Codec:
    return _PATHS[kind][1](model) if kind in _PATHS else KINDS[kind].codec(model)


def _checksum(content: Any) -> str:
    """Of the values, so that laying the file out anew, or writing 1.0 as 1, does not change it."""
    values = json.loads(
        json.dumps(content, allow_nan=False), parse_int=float, parse_float=lambda text: float(text) + 0.0
    )
    return hashlib.sha256(json.dumps(values, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def _users_functions(formula: str, env: Mapping[str, Any]) -> list[str]:
    parsed = parse_formula(formula)
    nodes = (node for side in (parsed.response, parsed.predictors) if side for node in walk(side))
    return sorted(
        {node.function for node in nodes if isinstance(node, Call) and callable(env.get(node.function))}
    )


def save(result: Any, path: str | os.PathLike[str]) -> None:
    if isinstance(result, ModelFit):
        model, formula, names = result._model, result.formula, result._predictors
        kind = next(kind for kind, own in KINDS.items() if isinstance(result, own.fit))
    else:
        kind = next(kind for kind, (own, _) in _PATHS.items() if isinstance(result, own))
        model = paths.model_of(getattr(result, "path", result))
        formula, names = str(model.design.terms), model.predictors()
    with replacing(path) as file, already_warned(), np.errstate(all="ignore"):
        content = {
            "format": FORMAT,
            "version": VERSION,
            "kind": kind,
            "formula": formula,
            "functions": _users_functions(formula, model.inputs.env) if model.inputs.env else [],
            **write_model(model, names),
            "fit": _codec(kind, model).write(result),
        }
        content["checksum"] = _checksum(content)
        lines = (f"{json.dumps(key)}: {json.dumps(value, allow_nan=False)}" for key, value in content.items())
        file.write(("{\n" + ",\n".join(lines) + "\n}\n").encode())


def _content(path: str) -> dict[str, Any]:
    try:
        if os.path.getsize(path) > MAX_BYTES:
            raise BetahatError(f"{path} is too large to be a saved model: the limit is {MAX_BYTES:,} bytes.")
        with open(path, "rb") as file:
            content = json.loads(file.read())
    except BetahatError:
        raise
    except OSError as error:
        raise BetahatError(f"{path} cannot be read: {error.strerror or error}.") from None
    except (ValueError, RecursionError) as error:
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


def load(path: str | os.PathLike[str], env: Mapping[str, Any] | None = None) -> Any:
    """Open what `save` wrote. No code in the file is run, so functions from `env` must be given again."""
    if not isinstance(path, str | os.PathLike):
        raise BetahatError(f"load takes a file's path; got a {type(path).__name__}.")
    name, given = os.path.expanduser(os.fsdecode(path)), Environment(env)
    content = _content(name)
    try:
        require(content.pop("checksum") == _checksum(content), "its content does not match its checksum")
        require(content["version"] == VERSION, "its version is not known")
        needed = TEXTS.read(content["functions"], {})
        if not (lacking := [function for function in needed if not callable(given.get(function))]):
            # Any other function would take the place of a built-in one that the model was fitted with.
            own = Environment(
                {key: value for key, value in given.items() if key in needed or not callable(value)}
            )
            model = read_model(content, own, predictors.MAX_COLUMNS)
            with np.errstate(all="ignore"):
                return _codec(content["kind"], model).read(
                    content["fit"], {"columns": model.design.width + 1}
                )
    except (ValueError, TypeError, LookupError, ArithmeticError, RecursionError, MemoryError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise BetahatError(f"{name} is damaged: {problem}. Save the model again.") from None
    raise BetahatError(
        f"The model in {name} calls {listing(lacking)}, and a saved model holds no code. "
        f"Open it in Python with load(path, env={{{lacking[0]!r}: function}})."
    )
