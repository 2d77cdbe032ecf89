"""A local file: what kind it is, and its text in UTF-8."""

import codecs
import gzip
import io
import math
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, Literal, TypeAlias

from betahat.data.files.options import ReadOptions, option, spelled
from betahat.data.forks import require_polars
from betahat.errors import BetahatError, DataError, did_you_mean

FilePath: TypeAlias = str | os.PathLike[str]
Format: TypeAlias = Literal["text", "excel", "parquet"]

_SIGNATURES: dict[bytes, Format] = {b"PAR1\x15": "parquet", b"PK\3\4": "excel", b"\xd0\xcf\x11\xe0": "excel"}
_NOT_FOR = {
    "text": ("sheet",),
    "excel": ("separator", "encoding"),
    "parquet": ("sheet", "separator", "encoding", "skip", "skip_last"),
}
_HEAD_BYTES = 1 << 16
# A quoted cell may run over this many lines at the end of a block.
_QUOTED_LINES = 1000


@contextmanager
def _opened(path: str) -> Iterator[IO[bytes]]:
    try:
        with open(path, "rb") as file:
            yield gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file  # type: ignore[misc]
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from None


def identify(given: FilePath, options: ReadOptions) -> tuple[str, Format]:
    """A file's path and format, having checked that it is there and that the options suit it."""
    if not isinstance(given, str | os.PathLike):
        raise BetahatError(f"A file is named by its path; got {type(given).__name__}.")
    require_polars()
    path = os.fsdecode(given)
    if re.match(r"[a-zA-Z][\w+.-]+://", path):
        raise DataError(f"{path} is a URL, and betahat reads local files only. Download it first.")
    path = os.path.expanduser(path) if path.isprintable() else path
    if not os.path.exists(path):
        folder, name = os.path.split(path)
        is_listed = os.path.isdir(folder or ".") and os.access(folder or ".", os.R_OK)
        raise DataError(
            f"There is no file {path!r}.{did_you_mean(name, os.listdir(folder or '.') if is_listed else ())}"
        )
    if not os.path.isfile(path):
        raise DataError(f"{path} is a folder, a pipe or a device. Give the path of a file.")
    with _opened(path) as file:
        start = file.read(5)
    found = _SIGNATURES.get(start[:4]) or _SIGNATURES.get(start) or "text"
    for name in _NOT_FOR[found]:
        if getattr(options, name) != getattr(ReadOptions, name):
            raise BetahatError(f"{spelled(name)} does not apply to {path}, whose format is {found}.")
    return path, found


def _encoding_of(data: bytes, path: str) -> str:
    from charset_normalizer import from_bytes

    # With a free choice of encodings it garbles short Windows files. And it ranks by how much the text looks
    # like prose, which has a Unicode minus lose to "âˆ’", so the strictest encoding that fits is taken.
    known = ["utf_8", "utf_16", "cp1252"]
    matches = from_bytes(data, cp_isolation=known, threshold=math.inf, preemptive_behaviour=False)
    if not matches:
        raise not_text(path)
    return min((name for match in matches for name in match.could_be_from_charset), key=known.index)


def not_text(path: str, why: str = "its bytes do not suit the encoding") -> DataError:
    return DataError(
        f"{path} is not a workbook or a Parquet file, and cannot be read as text: {why}. "
        f"If it is text, name its encoding, as in {option('encoding', 'cp1250')}."
    )


class TextSource:
    def __init__(self, path: str, encoding: str | None) -> None:
        self.path = path
        with _opened(path) as file:
            head, is_packed = file.read(_HEAD_BYTES + 1), isinstance(file, gzip.GzipFile)
        if encoding is None and not head.isascii():
            # The sample must not end inside a character.
            end = min(len(head), _HEAD_BYTES)
            while 2 < end < len(head) and head[end] > 127:
                end -= 2
            encoding = _encoding_of(head[:end], path)
        # It stays None while all is ASCII, which leaves the matter open.
        self._encoding = encoding and codecs.lookup(encoding).name
        self._is_utf8 = self._encoding in (None, "utf-8") and b"\n" in head
        # Whether polars can take the file as it lies. It would take a leading "x^" for compressed data.
        self.is_plain = self._is_utf8 and not is_packed and not head.startswith(b"x^")

    def blocks(self, size: int) -> Iterator[bytes]:
        """Runs of whole rows, each of at least `size` bytes unless it is the last."""
        with _opened(self.path) as file:
            stream: Any = file if self._is_utf8 else io.TextIOWrapper(file, self._encoding or "latin-1")
            quote = b'"' if self._is_utf8 else '"'
            try:
                while block := stream.read(size):
                    block += stream.readline()
                    rest, is_open = list[Any](), quote in block and block.count(quote) % 2
                    while is_open and len(rest) < _QUOTED_LINES:
                        rest.append(stream.readline())
                        is_open ^= rest[-1].count(quote) % 2
                    yield self._in_utf8(block + block[:0].join(rest))
            except UnicodeError:
                raise not_text(self.path) from None

    def _in_utf8(self, block: bytes | str) -> bytes:
        # Latin-1 only carries bytes of an unknown encoding past the mending of line ends.
        data = block if isinstance(block, bytes) else block.encode("utf-8" if self._encoding else "latin-1")
        if self._encoding is None and not data.isascii():
            data = data.decode(_encoding_of(data, self.path)).encode()
        return data.removeprefix(codecs.BOM_UTF8)
