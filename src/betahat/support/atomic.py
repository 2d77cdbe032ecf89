"""Writing a file so that it is either whole or untouched."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from betahat.errors import BetahatError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A new file, which takes the place of `path` only if the block ends well."""
    if not isinstance(path, str | os.PathLike) or "\0" in os.fsdecode(path):
        raise BetahatError(f"A file is named by its path; got {path!r}.")
    target = os.path.realpath(os.path.expanduser(os.fsdecode(path)))
    if os.path.exists(target) and not (os.path.isfile(target) and os.access(target, os.W_OK)):
        raise BetahatError(f"{os.fsdecode(path)} cannot be written: it is a folder, a device or read-only.")
    temporary = os.path.join(os.path.dirname(target), f".betahat-{secrets.token_hex(8)}.tmp")
    try:
        with open(temporary, "xb") as file:
            if os.path.exists(target):
                shutil.copymode(target, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except OSError as error:
        raise BetahatError(f"{os.fsdecode(path)} cannot be written: {error.strerror or error}.") from None
    finally:
        with suppress(OSError):
            os.remove(temporary)
