"""Finding the term or the coefficient that a caller means, however it is spaced."""

import re
from collections.abc import Collection
from contextlib import suppress

from betahat.errors import BetahatError
from betahat.formula.parser import parse_expression
from betahat.formula.syntax import Name, deparse


def spacing_pattern(name: str) -> str:
    """A regular expression for a name, with or without spaces around its punctuation."""
    return r"\s*".join(map(re.escape, filter(None, re.split(r"\s*([^\w\s.])\s*", name))))


def matching(given: str, known: Collection[str]) -> str:
    """The known name that `given` spells, or else `given`. A term's variables may come in any order."""
    if given in known or (given := given.strip()) in known:
        return given
    if (quoted := deparse(Name(given))) in known:
        return quoted
    with suppress(BetahatError):
        parts = sorted(deparse(parse_expression(given)).split(":"))
        if found := [name for name in known if sorted(name.split(":")) == parts]:
            return found[0]
    pattern = re.compile(spacing_pattern(given))
    found = [name for name in known if pattern.fullmatch(name)]
    return found[0] if len(found) == 1 else given
