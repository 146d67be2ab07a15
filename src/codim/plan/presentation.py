"""What every figure takes from the config: its style, and the settings that its metadata records."""

import os
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from codim.config import Config
from codim.errors import UserError
from codim.plan.artifact import Published
from codim.plan.sources import file_source

# They decide no number in a figure, and can name private places.
_UNRECORDED: dict[str, Any] = {"run": True, "studies": True, "mnist": {"folder", "mirrors"}}


class Presentation:
    """The look and the record that all figures share.

    `style` has the keywords of `journal_style`, and `footnotes`. `changed` has the settings that are no defaults.
    """

    def __init__(self, config: Config) -> None:
        sheets = [_own_matplotlibrc(), config.style.sheet and _sheet(config.style.sheet)]
        self.style = config.style.model_dump(exclude={"sheet"}) | {"sheets": [file_source(s) for s in sheets if s]}
        self.changed = _recordable(config.model_dump(exclude_defaults=True, exclude=_UNRECORDED))

    def figure(self, figure: Published) -> Published:
        """Give a figure its style and record, which tells nothing of other comparisons than its own."""
        own = {name: each for name, each in self.changed.get("comparisons", {}).items() if name == figure.name}
        changed = _recordable(self.changed | {"comparisons": own})
        return replace(figure, settings=figure.settings | {"style": self.style}, hints={"config": changed})


def _recordable(value: Any) -> Any:
    """The value as JSON, without empty sections, and with files known by their names alone."""
    if isinstance(value, dict):
        return {key: kept for key, item in value.items() if (kept := _recordable(item)) != {}}
    return value.name if isinstance(value, Path) else to_jsonable_python(value)


def _own_matplotlibrc() -> Path | None:
    """The matplotlibrc that Matplotlib would find. Importing it to ask would slow every run."""
    named = os.environ.get("MATPLOTLIBRC", "")
    places = Path("matplotlibrc"), Path(named), Path(named, "matplotlibrc"), _matplotlibs_folder() / "matplotlibrc"
    return next(filter(Path.is_file, places), None)


def _sheet(given: Path) -> Path:
    spec = find_spec("matplotlib")
    assert spec and spec.origin
    libraries = _matplotlibs_folder() / "stylelib", Path(spec.origin).parent / "mpl-data" / "stylelib"
    named = {path.stem: path for folder in libraries[::-1] for path in sorted(folder.glob("[!_]*.mplstyle"))}
    if given.expanduser().is_file() or str(given) in named:
        return given if given.expanduser().is_file() else named[str(given)]
    raise UserError(f"config key style.sheet: {given} is no file, and none of the styles {', '.join(named)}")


def _matplotlibs_folder() -> Path:
    linux = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "matplotlib")
    return Path(os.environ.get("MPLCONFIGDIR") or (linux if sys.platform == "linux" else Path.home() / ".matplotlib"))
