from betahat.data.files.options import ReadOptions
from betahat.data.files.reader import read_as
from betahat.data.files.source import identify

DEFAULTS = ReadOptions()


def read_file(path, options=DEFAULTS):
    path, kind = identify(path, options)
    return read_as(kind, path, options, {})
