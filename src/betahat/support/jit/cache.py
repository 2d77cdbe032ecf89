"""Compiled kernels on disk, which serve only if they are whole and their sources are unchanged.

Numba's index watches a kernel's file but not its callees', and it runs damaged machine code. So its
files are replaced by ones that start with a checksum of both the sources and the contents.
"""

import pickle
import re
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, serialize
from numba.core.runtime import rtsys

from betahat.errors import BetahatError
from betahat.support import atomic
from betahat.support.jit import primitives

_PACKAGE = Path(__file__).parents[2]
_IMPORT = re.compile(r"^from betahat([\w.]*) import (\([^)]*|.*)", re.MULTILINE)


def _sources(kernel_file: Path) -> dict[Path, str]:
    """The text of a kernel's file, of the compiler's, and of all in the package that they import."""
    texts: dict[Path, str] = {}
    waiting = [kernel_file, _PACKAGE / "support" / "jit" / "dispatch.py"]
    while waiting:
        if (path := waiting.pop()) in texts:
            continue
        texts[path] = path.read_text(encoding="utf-8")
        for module, names in _IMPORT.findall(texts[path]):
            base = _PACKAGE.joinpath(*module.split("."))
            stems = [base, *(base / name for name in re.findall(r"\w+", names))]
            files = (file for stem in stems for file in (stem.with_suffix(".py"), stem / "__init__.py"))
            waiting += filter(Path.is_file, files)
    return texts


class _Files:
    """A file for each key, which holds a kernel's argument types and the processor's features."""

    def __init__(self, stem: Path, stamp: str) -> None:
        self._stem, self._stamp = stem, stamp

    def _path(self, key: object) -> Path:
        return Path(f"{self._stem}.{sha256(repr(key).encode()).hexdigest()[:16]}.nbc")

    def _checksum(self, key: object, content: bytes) -> bytes:
        return sha256(f"{self._stamp}{key!r}".encode() + content).digest()

    def load(self, key: object) -> Any:
        with suppress(OSError):
            stored = self._path(key).read_bytes()
            if stored[:32] == self._checksum(key, stored[32:]):
                return pickle.loads(stored[32:])
        return None

    def save(self, key: object, compiled: object) -> None:
        content = serialize.dumps(compiled)
        # The disk may be full, or the cache another user's.
        with suppress(BetahatError), atomic.replacing(self._path(key)) as file:
            file.write(self._checksum(key, content) + content)


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    def load_overload(self, signature: Any, context: Any) -> Any:
        """Load a compiled kernel, which needs only the symbols of Numba's runtime.

        Numba's own method first readies the whole compiler, which takes longer than importing Numba.
        """
        rtsys.initialize(context)
        return self._load_overload(signature, context)


def cache_for(source: Callable[..., Any]) -> Any:
    """None if no folder is writable, or if the package changed under this process."""
    try:
        cache: Any = _Cache(source)
        texts = _sources(Path(source.__code__.co_filename))
        if any(path.stat().st_ctime > primitives.IMPORTED_AT for path in texts):
            return None
    except (RuntimeError, OSError):
        return None
    stamp = "".join([numba.__version__, *texts.values()])
    cache._cache_file = _Files(Path(cache.cache_path, cache._impl.filename_base), stamp)  # noqa: SLF001
    return cache
