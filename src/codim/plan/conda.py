"""How jobs run under `snakemake --sdm conda`: with the pinned libraries, and with the codim that planned them."""

import shlex
from importlib.metadata import distribution
from pathlib import Path

import yaml
from filelock import FileLock
from packaging.requirements import Requirement

import codim
from codim.files import atomically, sha256_of
from codim.imports import digest_of
from codim.locations import project_root

_ENVS = project_root() / "workflow" / "envs"
_EXTRAS = "sklearn", "trees", "onnx"  # for the models of a study


def environment_file(folder: Path = Path(".snakemake/envs")) -> str:
    """workflow/envs/codim.yaml, with codim's libraries in place of the checkout.

    Snakemake copies the file before conda reads it, so it can hold no relative path. It builds a new environment only
    when the file's text changes, so the text holds the checksum of the pins.
    """
    pins = project_root() / "constraints.txt"
    environment = yaml.safe_load((_ENVS / "codim.yaml").read_text(encoding="utf-8"))
    environment["dependencies"][-1] = {"pip": [f"--constraint {pins.as_uri()}", *_libraries()]}
    text = f"# pins: {sha256_of(pins)}\n{yaml.safe_dump(environment)}"
    path = folder.absolute() / f"codim-{digest_of(text)}.yaml"
    with FileLock(path.with_suffix(".lock")):  # two runs may start at once
        if not path.exists():
            with atomically(path) as partial:
                partial.write_text(text, encoding="utf-8")
    return str(path)


def python_command() -> str:
    """The active environment's Python, for a rule's `shell:`. workflow/envs/sitecustomize.py lends it this codim.

    A bare `python` could be that of a virtual environment, which may stay ahead of conda's on PATH.
    """
    source, metadata, hook = (
        shlex.quote(str(path)).replace("{", "{{").replace("}", "}}")
        for path in (Path(codim.__file__).parents[1], distribution("codim").locate_file(""), _ENVS)
    )
    variables = f'CODIM_SOURCE={source} CODIM_METADATA={metadata} PYTHONPATH={hook}"${{{{PYTHONPATH:+:$PYTHONPATH}}}}"'
    return f'{variables} "$CONDA_PREFIX/bin/python" -s'  # -s keeps out the packages in the user's home


def _libraries() -> list[str]:
    return sorted(
        {
            text.partition(";")[0].strip()
            for text in distribution("codim").requires or ()
            for needed in [Requirement(text)]
            if needed.name != "codim"
            and (not needed.marker or any(needed.marker.evaluate({"extra": extra}) for extra in _EXTRAS))
        }
    )
