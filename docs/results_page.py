"""Write docs/results.md and the gallery from the reference run, if the present code would make the same files."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from PIL import Image
from snakemake.cli import parse_config

from codim.cache.files import Ledger
from codim.errors import UserError
from codim.papers.plan import title
from codim.papers.report import overview
from codim.plan.artifact import Published
from codim.provenance import recorded_in
from codim.results.folder import config_values, plan_targets

CONFIG = "config/reference.yaml"
GALLERY = Path("docs/gallery")
_WIDTH = 1400  # pixels, at which a figure's smallest type is still sharp


def write(configfiles: Sequence[str] = (), overrides: Sequence[str] = ()) -> str:
    """Write the pages in the checkout's root, and say what was done. The run had these options on top of `CONFIG`."""
    try:
        catalogue = plan_targets(config_values(map(Path, [CONFIG, *configfiles]), parse_config(list(overrides))))
    except ValueError as error:
        raise UserError(str(error)) from None
    options = shlex.join(["--configfile", CONFIG, *configfiles])
    if overrides:
        options += f" --config {shlex.join(overrides)}"
    figures = {name: made for name, made in catalogue.page.inputs.items() if isinstance(made, Published)}
    folder, command = Path(catalogue.folder), f"snakemake {options} --cores all"
    if not any(path.exists() for made in figures.values() for path in made.paths):
        return f"{folder} holds no run, so docs/results.md and the gallery stay as they are. To make one: {command}"
    if faults := [f"  {made.path} {fault}" for made in figures.values() if (fault := _fault(made))]:
        advice = f"`codim status {options}` says why, and this builds them: {command}"
        raise UserError("\n".join(["docs/results.md stays as it is, because", *faults, advice]))
    values = overview(folder, list(catalogue.selected)) | {
        "command": command,
        "overridden": bool(configfiles or overrides),
        "record": recorded_in(folder / "claims.pdf"),  # its digest covers every figure's, so its commit makes them all
        "figures": {name: {"title": title(name), "caption": made.caption} for name, made in figures.items()},
    }
    pages = {name: _render(f"{name}.jinja", values) for name in ("results.md", "gallery.md")}
    GALLERY.mkdir(parents=True, exist_ok=True)
    for name in figures:
        shrink(folder / f"{name}.png", GALLERY / f"{name}.png")
    for name, text in pages.items():
        Path("docs", name).write_text(text, encoding="utf-8")
    return f"Wrote docs/results.md and docs/gallery.md from {folder}, with {len(values['untested'])} claims untested."


def _fault(figure: Published) -> str:
    if not all(path.exists() for path in figure.paths):
        return "is not built"
    if not figure.current:
        return "is stale: other code or another config made it"
    return "has a file that was changed since" if Ledger(Path(figure.path)).foreign(figure.paths) else ""


def shrink(figure: Path, copy: Path) -> None:
    with Image.open(figure) as opened:
        picture = opened.convert("RGB")
    picture.thumbnail((_WIDTH, picture.height), Image.Resampling.LANCZOS)
    picture.quantize(method=Image.Quantize.FASTOCTREE).save(copy, optimize=True)


def _render(template: str, values: dict[str, Any]) -> str:
    loader = FileSystemLoader(Path(__file__).with_name("templates"))
    environment = Environment(loader=loader, undefined=StrictUndefined, trim_blocks=True, finalize=_as_text)
    return environment.get_template(template).render(values, anchor=_anchor)


def _as_text(value: Any) -> Any:
    """Escape a value so that Markdown shows it as it is, unless the template marks it `safe`."""
    return value if hasattr(value, "__html__") else re.sub(r"[\\`*|$]|<(?! )|(?<=\])\(|\b_|_\b", r"\\\g<0>", str(value))


def _anchor(heading: str) -> str:
    return re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")
