"""Users' tables in, result tables out."""
