"""Models as JSON files. docs/saving.md describes the format, which every later version must still read."""
