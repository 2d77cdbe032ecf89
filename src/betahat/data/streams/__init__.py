"""Data that is read a part at a time: from files, from a lazy frame, or on a Dask cluster."""
