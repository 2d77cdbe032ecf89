"""Users' files as tables. Importing `options`, `reader` or `batches` loads none of the libraries."""
