"""Flags for the arguments of each kind of model, made from its function's signature and docstring."""

import inspect
import re
from argparse import ArgumentParser, BooleanOptionalAction
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, get_args

from betahat.errors import UsageError, as_flags, spelled
from betahat.models.registry import FITS

# The flags that every command which fits a model has, whatever its kind.
SHARED = ("family", "link", "weights", "subset", "contrasts")
_NOT_FLAGS = ("formula", "data", "env", "progress", *SHARED)
# These name a column, which may well be called 2020 or none.
_TEXT = ("weights", "subset", "cluster", "time")
# It keeps a model's arguments apart from the command's, which may have the same names.
_PREFIX = "model argument "
_ONLY_IN_PYTHON = " or (an array|a NumPy generator)"
# The same command gives the same answer.
SEED = 0


def parameters(kind: str) -> dict[str, inspect.Parameter]:
    return dict(inspect.signature(FITS[kind].function).parameters)


def has_tests(kind: str) -> bool:
    result = FITS[kind].member(FITS[kind].class_name)
    return bool(result.has_submodels or result.has_wald_tests)


def has_anova(kind: str) -> bool:
    """Smooths have tests of their own, which no search among terms can use."""
    return has_tests(kind) or bool(FITS[kind].member(FITS[kind].class_name).takes_smooths)


def _description(kind: str, name: str) -> str:
    """An argument's entry in the docstring, with any that it refers to written out."""
    entry = re.search(rf"^    {name}: (.*(?:\n {{5,}}.*)*)", inspect.getdoc(FITS[kind].function) or "", re.M)
    words = re.sub(_ONLY_IN_PYTHON, "", " ".join(entry[1].split())) if entry else ""
    if (other := re.match(r"As in `(\w+)`", words)) and other[1] in FITS:
        first, rest = _description(other[1], name), words[other.end() :]
        return (first.partition(" By default")[0] if "By default" in rest else first).removesuffix(".") + rest
    return words


def _help(kind: str, parameter: inspect.Parameter) -> str:
    words = _description(kind, parameter.name)
    default = SEED if parameter.name == "seed" else parameter.default
    if default is parameter.empty:
        return f"{words} Required."
    if default is None or default is False:
        return words
    shown = "on" if default is True else ",".join(map(str, default)) if type(default) is tuple else default
    return f"{words} Default: {shown}."


def add_flags(parser: ArgumentParser, kinds: Iterable[str], taken: Iterable[str] = ()) -> None:
    """A flag for each argument of these kinds, but for those `taken` by the command.

    Only their modules are imported.
    """
    # Arguments with one name, type and default mean the same, and the first kind's words serve for all.
    meanings: dict[str, dict[str, list[str]]] = {}
    for kind in (kinds := list(kinds)):
        for name, parameter in parameters(kind).items():
            if name not in (*_NOT_FLAGS, *taken) and parameter.kind is not parameter.VAR_KEYWORD:
                meanings.setdefault(name, {}).setdefault(str(parameter), []).append(kind)
    if not meanings:
        return
    is_general = len(kinds) > 1
    add = parser.add_argument_group(
        "for the kinds of model in brackets" if is_general else f"for {kinds[0]}",
        "Write a list as 16,8, values by name as a=1,b=2, a pair of bounds or knots as\n"
        "a=0:1, a table as its file, and None as none."
        + " For one kind's own details, give\n--model KIND with --help."
        * is_general,
    ).add_argument
    for name, by_meaning in meanings.items():
        sentences = []
        for takers in by_meaning.values():
            parameter = parameters(takers[0])[name]
            sentences.append(f"[{', '.join(takers)}] " * is_general + _help(takers[0], parameter))
        with as_flags():
            flag, words = spelled(name), " ".join(sentences).replace("%", "%%")
        if isinstance(parameter.default, bool):
            add(flag, dest=_PREFIX + name, action=BooleanOptionalAction, help=words)
        else:
            add(flag, dest=_PREFIX + name, action="append", metavar="VALUE", help=words)


def _scalar(text: str) -> Any:
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return None if text.lower() in ("none", "") else text


def _range_or_scalar(text: str) -> Any:
    return tuple(map(_scalar, text.split(":"))) if ":" in text else _scalar(text)


def values_by_name(name: str, texts: list[str]) -> dict[str, Any]:
    """The NAME=VALUE pairs that were typed after each use of a flag."""
    values: dict[str, Any] = {}
    # A comma parts pairs only after a value. Any other belongs to a name, such as ns(x, 3).
    for pair in (pair for text in texts for pair in re.findall(r"(.+?=[^=,()]*|.+)(?:,|$)", text) or [""]):
        key, _, text = map(str.strip, pair.rpartition("="))
        if not (key and text):
            raise UsageError(f"{spelled(name)}: {pair!r} is not of the form NAME=VALUE")
        if values.setdefault(key, value := _range_or_scalar(text)) != value:
            raise UsageError(f"{spelled(name)} gives {key} more than one value")
    return values


def _value(parameter: inspect.Parameter, texts: list[str]) -> Any:
    """What was typed after each use of a flag, as the value that the parameter's annotation asks for."""
    name, annotation, text = parameter.name, parameter.annotation, texts[0]
    types = get_args(annotation) or (annotation,)
    is_text = name in _TEXT or annotation in (str, str | None)
    if not is_text and ("Mapping" in str(annotation) or "=" in text):
        return values_by_name(name, texts)
    if len(set(texts)) > 1:
        if name == "cluster":
            return texts
        raise UsageError(f"{spelled(name)} takes one value, and has been given two")
    if is_text:
        return text
    values = [_scalar(part.strip()) for part in text.split(",")]
    has_words = any(isinstance(value, str) for value in values)
    if annotation is Any and has_words:
        return text
    if has_words and not re.search(r"\bstr\b", str(annotation)):
        raise UsageError(f"{spelled(name)} takes a number, not {text!r}")
    if has_words and float in types:
        return text.lower()
    return values if len(values) > 1 else values[0]


def typed_flags(parsed: dict[str, Any]) -> dict[str, Any]:
    """Those of argparse's results that are arguments of a model."""
    return {
        dest.removeprefix(_PREFIX): texts
        for dest, texts in parsed.items()
        if dest.startswith(_PREFIX) and texts is not None
    }


def read_flags(kind: str, parsed: dict[str, Any], shared: dict[str, Any]) -> dict[str, Any]:
    """The keyword arguments of a kind's function, from argparse's results and the `SHARED` options."""
    accepted = parameters(kind)
    typed = typed_flags(parsed)
    for name in sorted((typed | shared).keys() - accepted):
        raise UsageError(f"{spelled(name)} does not apply to the model {kind}")
    for name, parameter in accepted.items():
        is_required = parameter.default is parameter.empty and parameter.kind is not parameter.VAR_KEYWORD
        if is_required and name not in ("formula", "data", *typed, *shared):
            raise UsageError(f"the model {kind} needs {spelled(name)}")
    values = {
        name: texts if isinstance(texts, bool) else _value(accepted[name], texts)
        for name, texts in typed.items()
    }
    return ({"seed": SEED} if "seed" in accepted else {}) | shared | values
