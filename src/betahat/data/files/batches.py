"""A text file too large for memory, read a part at a time."""

from collections.abc import Iterable, Iterator, Mapping
from copy import copy

from betahat.data.files.options import Known, ReadOptions
from betahat.data.files.reader import DEFAULTS, FileTable, Reading, Spellings, check_rows
from betahat.data.files.source import FilePath, identify
from betahat.errors import DataError


class TextBatches:
    """Holds only the file's layout. Each call of `batches` reads the file again."""

    def __init__(
        self,
        path: FilePath,
        options: ReadOptions = DEFAULTS,
        spellings: Spellings | None = None,
        *,
        size: int = 1 << 24,
    ) -> None:
        """`size` is the number of bytes of text in a batch."""
        from betahat.data.files.text import TextFile

        self.path, kind = identify(path, options)
        if kind != "text":
            raise DataError(f"{self.path} is not delimited text, so it cannot be read in batches of lines.")
        self._text, self._size = TextFile(self.path, options), size
        self._reading = Reading(
            self.path,
            self._text.header,
            options,
            self._text.marks,
            spellings={} if spellings is None else spellings,
        )
        self.names = tuple(self._text.header.places)
        self.separator, self.decimal = self._text.separator, self._text.marks.decimal

    def expecting(self, kinds: Mapping[str, Known]) -> "TextBatches":
        other = copy(self)
        other._reading = self._reading.expecting(kinds)
        return other

    def batches(self, names: Iterable[str]) -> Iterator[FileTable]:
        """Tables of the named columns. Where a batch has no value in a column, that column is NaN."""
        readers = {name: self._reading.reader(name) for name in names}
        rows = 0
        for cells, is_last in self._text.parts(self._size):
            if is_last:
                check_rows(cells, self._reading, is_whole=not rows)
            if cells.height:
                rows += cells.height
                table = FileTable(cells, self._reading, self.separator, readers)
                table._values = {name: reader.read(cells) for name, reader in readers.items()}
                yield table
