"""R's formula language: syntax and terms. Nothing here sees data."""
