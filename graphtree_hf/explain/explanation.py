"""Evidence together with its renderers."""

import html
from pathlib import Path

from ..atomic_files import write_atomically
from .evidence import Evidence
from .page import render_page
from .terminal import render_text


class Explanation(Evidence):
    """The result of `explain`. Print it, evaluate it last in a notebook cell, or call `save_html`."""

    def to_html(self) -> str:
        """Return a page that needs no other file and no network."""
        return render_page(self)

    def save_html(self, path: str | Path) -> None:
        """Write `to_html()` to `path`, atomically."""
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(self.to_html(), encoding="utf-8")

    def __str__(self) -> str:
        return render_text(self)

    def _repr_html_(self) -> str:
        attributes = 'sandbox="allow-scripts" style="width: 100%; height: 36em; border: 0"'
        return f'<iframe {attributes} srcdoc="{html.escape(self.to_html())}"></iframe>'
