"""Fill a template. Everything is escaped, and pictures and data travel inside the page."""

import base64
import gzip
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined


def render_page(template: Path, **values: Any) -> bytes:
    """Fill a template that extends `base.html`. The filters `png_uri` and `gzip_uri` embed a file's contents."""
    loader = FileSystemLoader([template.parent, Path(__file__).parent])
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    environment.filters["png_uri"] = lambda content: _data_uri("image/png", content)
    environment.filters["gzip_uri"] = lambda content: _data_uri("application/gzip", gzip.compress(content, 6, mtime=0))
    return environment.get_template(template.name).render(values).encode()


def _data_uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
