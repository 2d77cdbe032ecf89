import pytest


@pytest.fixture
def write(tmp_path):
    """Writes text or bytes to a file, and gives its path."""

    def write(content, name="data.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write
