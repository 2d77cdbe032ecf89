"""A result as one self-contained HTML page."""

from betahat.report.document import page, write

__all__ = ["page", "write"]
