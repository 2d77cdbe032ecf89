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
            self._compute = compute
            self.__doc__ = compute.__doc__

        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            if instance is None:
                return self
            return instance.__dict__.setdefault(self._compute.__name__, self._compute(instance))

    class figure(cached_property):
        """Something small about a whole fit. Pickles keep it, and a view of some rows asks the whole."""

        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            if instance is not None and (whole := instance.__dict__.get("_whole")) is not None:
                return getattr(whole, self._compute.__name__)
            return super().__get__(instance, owner)
