"""How a figure or page came about: codim's version and commit, the settings, and the libraries."""

import json
import platform
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from importlib.metadata import distribution, version
from pathlib import Path
from typing import Any

from PIL import Image

from codim.cache import store

Key = tuple[str, ...]


def leaves(settings: Mapping[str, Any], above: Key = ()) -> Iterator[tuple[Key, Any]]:
    """Each value that is no section, with the names that lead to it."""
    for name, value in settings.items():
        yield from leaves(value, (*above, name)) if isinstance(value, Mapping) else [((*above, name), value)]


_LIBRARIES = "cleverhans", "h5py", "matplotlib", "numba", "numpy", "pandas", "scipy", "seaborn", "snakemake", "torch"


def provenance(settings: Mapping[str, Any], inputs: Iterable[Path] = ()) -> dict[str, Any]:
    """A record for `figure_files` and for a page, which shows it if `filled` is given it as `provenance`.

    `settings` are those that differ from the defaults. `computed_with` has the versions that made the `inputs`,
    which are cached files or figures, and may come from another machine.
    `computed_on` has that machine's hardware.
    """
    computed_with: dict[str, set[str]] = {}
    records = [_record_of(path) for path in inputs]
    for record in records:
        for name, versions in record.get("computed_with", {}).items():
            computed_with.setdefault(name, set()).update(versions)
    return {
        "codim": version("codim"),
        "commit": commit(),
        "settings": {".".join(map(str, key)): value for key, value in leaves(settings)},
        "libraries": {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES},
        "computed_with": {name: sorted(versions) for name, versions in computed_with.items()},
        "computed_on": sorted({hardware for record in records for hardware in record.get("computed_on", ())}),
    }


def recorded_in(figure: Path) -> dict[str, Any]:
    """Read how a figure was made from the PNG beside it: a dict of its versions, commit, settings and `notes`."""
    with Image.open(figure.with_suffix(".png")) as picture:
        return dict(json.loads(picture.info.get("Description", "{}")))


def commit(root: Path = Path(__file__).parents[2]) -> str | None:
    """The commit of codim's checkout, `-dirty` if it was edited, or the one that pip installed. A release has none."""
    if not ((root / ".git").exists() and (root / "src" / "codim").is_dir() and shutil.which("git")):
        installed = json.loads(distribution("codim").read_text("direct_url.json") or "{}")
        return installed.get("vcs_info", {}).get("commit_id")

    def git(*words: str) -> str:
        command = ["git", "--no-optional-locks", *words]
        return subprocess.run(command, cwd=root, capture_output=True, text=True, check=False).stdout.strip()

    head = git("rev-parse", "--verify", "HEAD")
    if not head:
        return None
    return f"{head}-dirty" if git("status", "--porcelain", "src", "workflow") else head


def _record_of(path: Path) -> dict[str, Any]:
    if path.suffix != ".h5":
        return recorded_in(path)
    with store.open_hdf5(path) as file:
        return {
            "computed_with": {name: [each] for name, each in json.loads(file.attrs["versions"]).items()},
            "computed_on": [file.attrs["hardware"]] if "hardware" in file.attrs else [],
        }
