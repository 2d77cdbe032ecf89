import pytest
from files.reading import DEFAULTS

from betahat.data.streams.batches import TextBatches


@pytest.fixture
def write(tmp_path):
    """Writes text or bytes to a file, and gives its path."""

    def write(content, name="data.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


@pytest.fixture
def batched(monkeypatch):
    """Opens a text file, to be read `size` bytes at a time."""

    def batched(path, options=DEFAULTS, *, size):
        monkeypatch.setattr("betahat.data.files.text.BLOCK_BYTES", size)
        return TextBatches(path, options, {})

    return batched
