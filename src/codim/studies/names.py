"""A study's folder. No study takes one from another."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from codim.config.study import Study
from codim.errors import UserError
from codim.imports import digest_of
from codim.studies.sources import Sources

FOLDER = "figures/studies"
KEY_FILE, SUMMARY_FILE, JSON_FILE = "inputs.sha256", "summary.txt", "summary.json"


def contents(study: Study, rows: str, models: Mapping[str, str], trainable: Collection[str]) -> list[str]:
    """A line for each thing that a report is of, from the digests of its `rows` and of its `models`."""
    hardened = [f"{digest_of([models[name], study.hardening])}  hardened" for name in trainable if study.harden]
    judged = [f"{digest}  model" for digest in models.values()] if models else [f"{rows}  networks"]
    return [f"{rows}  data", *judged, *hardened]


def contents_of(study: Study, sources: Sources) -> list[str]:
    digests = {name: each.digest for name, each in sources.models.items()}
    return contents(
        study, sources.rows_digest, digests, [name for name in digests if sources.models[name].built.trainable]
    )


def subject_of(study: Study, sources: Sources) -> dict[str, Any]:
    """The origin that a report's ledger records, so that the command can tell this study's report from an older one."""
    identities = [each.built.identity for each in sources.models.values()]
    return {"subject": digest_of([contents_of(study, sources), identities, options_of(study)])}


def options_of(study: Study) -> dict[str, Any]:
    """The options that shape the report, with its files by their names alone."""
    options = study.model_dump(mode="json", exclude={"threads", "model", "weights", "models"})
    models = [
        [name, " with ".join(Path(part).name for part in (given.model, given.weights) if part)]
        for name, given in study.given.items()
    ]
    return options | {"data": study.data.name, "test": study.test and study.test.name, "models": models}


def default_name(study: Study, held: list[str]) -> str:
    """Name a study by its data and a digest of anything that changes the report."""
    stem = re.sub(r"[^\w-]+", "-", study.data.absolute().stem).strip("-")[:60] or "study"
    options = options_of(study) | {"data": None, "test": None, "models": list(study.given)}
    return f"{stem}-{digest_of([held, options])[:8]}"


def check_name_is_free(name: str, held: list[str]) -> None:
    """Refuse a name that another study holds. A report may gain models, but never lose one, nor its data."""
    record = Path(FOLDER, name, KEY_FILE)
    if record.exists() and not set(record.read_text().splitlines()) <= set(held):
        raise UserError(
            f"the name {name} is held by a study of other data, or with a model that this one lacks or that has "
            f"changed. Choose another name, or delete {record.parent}."
        )
