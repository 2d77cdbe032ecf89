"""Opening a saved model, of whatever kind."""

import os
from collections.abc import Mapping
from typing import Any

from betahat.models.registry import KINDS
from betahat.saving.codec import require
from betahat.saving.file import read
from betahat.support.calls import public


@public
def load(path: str | os.PathLike[str], env: Mapping[str, Any] | None = None) -> Any:
    """Open a model that `save` wrote. No code in the file is run.

    Args:
        path: The file.
        env: Any functions that the formula took from `env`, since the file does not hold them.

    Returns:
        A result of the kind that was saved. It predicts and gives its tables, but has no rows of data.

    >>> bh.lm("y ~ x", {"x": [1, 2, 3], "y": [2, 4, 7]}).save("line.json")
    >>> bh.load("line.json").predict({"x": 4}).round(2)
    array([9.33])
    """

    def form_of(name: str) -> Any:
        require(name in KINDS, "its kind is not known")
        return KINDS[name].member(KINDS[name].class_name)._saved_form

    return read(path, env, form_of)
