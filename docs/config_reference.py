"""Write config/README.md from the config model."""

import json
from pathlib import Path

from codim.config import Config
from codim.config.fields import keys_of

INTRODUCTION = """# Config

`config.yaml` is read on every run. To change keys for one command, add `--config retrainings=5 'training={epochs: 50}'`
after the target. A dotted name below, such as `training.epochs`, is the key `epochs` in the section `training`. An
unknown key or an impossible value stops the run before any job starts.

The other files here set [the scale of a run](../docs/workflow.md#scales), as in `--configfile config/smoke.yaml`.
`smoke.yaml` is tiny, `reference.yaml` is large enough to test every claim, and `full.yaml` has the papers'
recipes. [docs/figures.md](../docs/figures.md#terms) defines the terms that the table uses.

`make docs` generates this page from `src/codim/config/`.

| Key | Default | Meaning |
|---|---|---|
"""


def write() -> None:
    rows = [(f"`{key}`", f"`{json.dumps(value)}`", text) for key, value, text in keys_of(Config())]
    lines = ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |\n" for row in rows]
    Path("config/README.md").write_text(INTRODUCTION + "".join(lines), encoding="utf-8")
