"""The content of a file in an older format, as the present one has it."""

from typing import Any


def from_version_1(stored: Any) -> Any:
    """Version 1 counted every time in days, in UTC, and marked only some such columns as dates."""
    if isinstance(stored, list):
        return stored if not stored or type(stored[0]) is float else [from_version_1(item) for item in stored]
    if not isinstance(stored, dict):
        return stored
    fields = {key: from_version_1(value) for key, value in stored.items()}
    if fields.get("type") == "column":
        fields["clock"] = {"kind": "any", "zone": None} if fields["kind"] in ("number", "date") else None
    if fields.get("type") == "function" and fields["function"] == "as.Date":
        fields["function"] = "as.Date.1"
    if "rows_without_neighbours" in fields:  # A smoother, whose bands had no bias correction.
        fields["noise"] = None
    if "looks_across_rows" in fields:  # A nonlinear fit, which had no robust covariance.
        fields |= {"perfect": False, "vcov": "classical", "robust_covariance": None}
    return fields
