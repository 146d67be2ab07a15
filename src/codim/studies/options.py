"""Check a study's options, and speak of a bad one as the user gave it."""

import re
from typing import Any

from codim.config import load_config
from codim.config.study import Study
from codim.errors import UserError


def validate_options(name: str | None, options: dict[str, Any], *, flags: bool) -> Study:
    name = name or "unnamed"
    try:
        return load_config({"studies": {name: options}}).studies[name]
    except UserError as error:

        def spell(found: re.Match[str]) -> str:
            key = {"[key]": "name", "models": "model" if flags else "models"}.get(found[1], found[1])
            return f"--{key.replace('_', '-')}" if flags else key

        prefix = f"config key studies.{name}"
        message = re.sub(re.escape(prefix) + r"\.(\[key]|\w+)(\.\d+\b)*", spell, str(error))
        raise UserError(message.replace(f"{prefix}: ", "").replace(".[key]", "'s name")) from None
