"""Fill a template. Everything is escaped, and pictures and data travel inside the page."""

import base64
import gzip
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from codim.store import atomically


def write_page(path: Path, template: str, **values: Any) -> None:
    """Templates extend `base.html`, and may pass paths through the filters `png_uri` and `gzip_uri`."""
    environment = Environment(loader=PackageLoader("codim.report"), autoescape=True, undefined=StrictUndefined)
    environment.filters["png_uri"] = lambda file: _data_uri("image/png", file.read_bytes())
    environment.filters["gzip_uri"] = lambda file: _data_uri(
        "application/gzip", gzip.compress(file.read_bytes(), 6, mtime=0)
    )
    with atomically(path) as partial:
        partial.write_text(environment.get_template(template).render(values), encoding="utf-8")


def _data_uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
