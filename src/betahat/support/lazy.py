"""Properties that are computed once."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from functools import cached_property as cached_property

    figure = cached_property
else:

    class cached_property:
        """As in Python 3.12. That of 3.11 holds one lock for all instances, which can hang a forked child."""

        def __init__(self, compute: Callable[[Any], Any]) -> None:
            self._compute, self._name = compute, compute.__name__
            self.__doc__ = compute.__doc__

        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            if instance is None:
                return self
            return instance.__dict__.setdefault(self._name, self._compute(instance))

    class figure(cached_property):
        """Something small that a fit finds from its rows, and keeps in `known` for pickles and files."""

        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            if instance is None:
                return self
            if (name := self._name) not in instance.known:
                instance.known[name] = self._compute(instance)
            return instance.known[name]
