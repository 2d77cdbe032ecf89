"""A local file: what kind it is, and its text in UTF-8."""

import bz2
import codecs
import gzip
import io
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any, Literal, TypeAlias

from betahat.data.files.options import ReadOptions, option
from betahat.data.forks import require_polars
from betahat.errors import BetahatError, DataError, did_you_mean, spelled

FilePath: TypeAlias = str | os.PathLike[str]
Format: TypeAlias = Literal[
    "text", "excel", "parquet", "Feather", "Stata", "SPSS", "SAS", "SAS transport", "RDS"
]

_SIGNATURES: dict[Format, bytes] = {
    "parquet": rb"PAR1\x15",
    "excel": rb"PK\x03\x04|\xd0\xcf\x11\xe0",
    "Feather": rb"ARROW1\0",
    "Stata": rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01",
    "SPSS": rb"\$FL[23]",
    "SAS": rb"\0{12}\xc2\xea\x81\x60",
    "SAS transport": rb"HEADER RECORD\*{7}LIB",
    "RDS": rb"X\n\0\0\0",
}
_COMPRESSIONS: dict[bytes, Any] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
_LAYOUT = ("sheet", "separator", "encoding", "skip", "skip_last", "skip_after_header")
_NOT_FOR = {"text": ("sheet",), "excel": ("separator", "encoding")}
_HEAD_BYTES = 1 << 16
# A quoted cell may run over this many lines at the end of a block.
_QUOTED_LINES = 1000


def _member(archive: zipfile.ZipFile, path: str) -> str | None:
    """The one file in a zip archive. None for a workbook, which is such an archive too."""
    names = [name for name in archive.namelist() if not re.search(r"/$|(^|/)\.[^./]", name)]
    if {"[Content_Types].xml", "content.xml"} & set(names):
        return None
    if len(names) != 1:
        raise DataError(f"{path} is an archive of {len(names)} files. Unpack it, and name those to read.")
    return names[0]


@contextmanager
def _opened(path: str) -> Iterator[IO[bytes]]:
    """The file's content, unpacked."""
    try:
        with open(path, "rb") as file, ExitStack() as stack:
            content: IO[bytes] = file
            start = file.peek(10)
            for signature, unpack in _COMPRESSIONS.items():
                if re.match(signature, start):
                    content = stack.enter_context(unpack(file))
            if start.startswith(b"PK\3\4") and zipfile.is_zipfile(path):
                archive = stack.enter_context(zipfile.ZipFile(path))
                if member := _member(archive, path):
                    content = stack.enter_context(archive.open(member))
            yield content
    # zipfile raises RuntimeError for a password, or for a method that it lacks.
    except (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise DataError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from None


def is_compressed(path: str) -> bool:
    with _opened(path) as file:
        return not isinstance(file, io.BufferedReader)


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
        start = file.read(32)
    found: Format = next(
        (kind for kind, signature in _SIGNATURES.items() if re.match(signature, start)), "text"
    )
    if found not in ("text", "RDS") and is_compressed(path):
        raise DataError(f"{path} is a compressed file whose format is {found}. Unpack it first.")
    for name in _NOT_FOR.get(found, _LAYOUT):
        if getattr(options, name) != getattr(ReadOptions, name):
            raise BetahatError(f"{spelled(name)} does not apply to {path}, whose format is {found}.")
    return path, found


def not_text(path: str, why: str) -> DataError:
    return DataError(
        f"{path} is in no format that betahat knows, and cannot be read as text: {why}. "
        f"If it is text, name its encoding, as in {option('encoding', 'utf-16-le')}."
    )


def decoded(data: bytes, path: str, first_line: int) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        line = first_line + len(data[: error.start + 1].splitlines()) - 1
    # Another encoding would garble the letters that are in UTF-8.
    remedy = (
        f"Name its encoding: {option('encoding', 'cp1252')} if Windows saved it in western Europe or America"
        if data.decode(errors="ignore").isascii()
        else "Other letters in it are, so mend that line"
    )
    raise DataError(f"In {path}, line {line} is not in UTF-8. {remedy}.")


class TextSource:
    def __init__(self, path: str, encoding: str | None) -> None:
        self.path = path
        with _opened(path) as file:
            head, is_packed = file.read(_HEAD_BYTES), not isinstance(file, io.BufferedReader)
        is_marked = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        self._encoding = codecs.lookup(encoding or ("utf-16" if is_marked else "utf-8")).name
        self._is_utf8 = self._encoding == "utf-8" and b"\n" in head
        # Whether polars can take the file as it lies. It would take a leading "x^" for compressed data.
        self.is_plain = self._is_utf8 and not is_packed and not head.startswith(b"x^")

    def blocks(self, size: int) -> Iterator[bytes]:
        """Runs of whole rows, each of at least `size` bytes unless it is the last."""
        with _opened(self.path) as file:
            # Bytes that are not UTF-8 are passed on, for `decoded` to name their line.
            errors = "surrogateescape" if self._encoding == "utf-8" else "strict"
            stream: Any = file if self._is_utf8 else io.TextIOWrapper(file, self._encoding, errors)
            quote = b'"' if self._is_utf8 else '"'
            try:
                while block := stream.read(size):
                    block += stream.readline()
                    rest, is_open = list[Any](), quote in block and block.count(quote) % 2
                    while is_open and len(rest) < _QUOTED_LINES:
                        rest.append(stream.readline())
                        is_open ^= rest[-1].count(quote) % 2
                    block += block[:0].join(rest)
                    data = block if self._is_utf8 else block.encode(errors=errors)
                    yield data.removeprefix(codecs.BOM_UTF8)
            except UnicodeError:
                raise not_text(self.path, f"its bytes are not {self._encoding}") from None
