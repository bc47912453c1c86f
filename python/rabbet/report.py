"""What a compilation decided, and why."""

import html
import json
import os
import pathlib
from typing import Any

from rabbet import _native


class Report:
    """Prints as a table, and shows as a page in a notebook."""

    def __init__(self, report: _native.Report) -> None:
        self._report = report

    def __repr__(self) -> str:
        return self._report.to_text()

    def to_dict(self) -> dict[str, Any]:
        """The steps, the regions with their choices, the refusals, and totals."""
        fields: dict[str, Any] = json.loads(self._report.to_json())
        return fields

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a self-contained page (.html), the fields of `to_dict` (.json) or the table."""
        file = pathlib.Path(path)
        formats = {
            ".html": self._report.to_html,
            ".json": self._report.to_json,
            ".txt": self._report.to_text,
        }
        if file.suffix not in formats:
            raise _native.Error(f"cannot save a report as {file}: use .html, .json or .txt")
        file.write_text(formats[file.suffix](), encoding="utf-8")

    def _repr_html_(self) -> str:
        # In a frame of its own, the page's style stays out of the notebook's.
        page = html.escape(self._report.to_html())
        return f'<iframe srcdoc="{page}" style="width:100%;height:40em;border:0"></iframe>'
