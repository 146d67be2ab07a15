"""What the config's sections share."""

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, NonNegativeFloat, model_validator

type Rising[Number] = Annotated[list[Number], Field(min_length=1), AfterValidator(lambda values: sorted(set(values)))]
Budgets = Rising[NonNegativeFloat]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True, validate_default=True
    )

    @model_validator(mode="before")
    @classmethod
    def _allow_empty(cls, values: Any) -> Any:
        """Accept null, which is how YAML reads a section whose keys are all commented out."""
        return {} if values is None else values


def keys_of(section: Section, prefix: str = "") -> Iterator[tuple[str, Any, str]]:
    """Each dotted key with its value and its description."""
    for name, field in type(section).model_fields.items():
        value = getattr(section, name)
        if isinstance(value, Section):
            yield from keys_of(value, f"{prefix}{name}.")
        else:
            inherited = (getattr(base, "model_fields", {}).get(name) for base in type(section).__mro__)
            described = next((known for known in inherited if known and known.description), field)
            yield prefix + name, value, " ".join((described.description or "").split())
