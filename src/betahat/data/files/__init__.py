"""Users' files as tables. Importing `options`, `reader` or `table` loads none of the libraries."""
