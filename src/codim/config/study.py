"""Settings of one study of a user's data. Each is also an option of `codim study`, and a keyword of `codim.study`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from codim.config.fields import Rising, Section

GIVEN, BASELINE, CONTROL, HARDENED = "given", "nearest_neighbor", "random", "{}-hardened"
NAME = r"\w[\w.-]*"


def _number(value: Any) -> Any:
    """Read a number from text, which may be a fraction, such as 8/255, or a percentage."""
    if isinstance(value, str):
        above, slash, below = value.replace("%", "/100").partition("/")
        with suppress(ValueError, ZeroDivisionError):
            return float(above) / float(below if slash else 1)
    return value


def _requirement(value: Any) -> Any:
    parts = value.split(":") if isinstance(value, str) else value
    if not isinstance(parts, list | tuple) or len(parts) != 2:
        raise ValueError("give a budget and an accuracy as EPS:ACCURACY, such as 8/255:0.6")
    if isinstance(accuracy := _number(parts[1]), int | float) and accuracy > 1:
        raise ValueError("an accuracy is a share, such as 0.8 or 80%")
    return parts


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float) else value


def _as_requirements(value: Any) -> Any:
    """List the requirements. A tuple is one requirement if it starts with a budget."""
    is_pair = isinstance(value, tuple) and value and isinstance(_number(value[0]), int | float)
    if is_pair:
        return [value]
    return list(value.items()) if isinstance(value, dict) else _as_list(value)


Text = Annotated[str, Field(coerce_numbers_to_str=True)]
Names = Annotated[list[Text], BeforeValidator(_as_list)]
StudyName = Annotated[Text, Field(pattern=f"^{NAME}$", max_length=100)]
Budget = Annotated[float, Field(ge=0), BeforeValidator(_number)]
Share = Annotated[float, Field(ge=0, le=1), BeforeValidator(_number)]
Requirement = Annotated[tuple[Budget, Share], BeforeValidator(_requirement)]


class Given(Section):
    """One of the user's models. Text alone stands for `model`."""

    model: str
    weights: Path | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, values: Any) -> Any:
        return {"model": str(values)} if isinstance(values, str | Path) else values


class Study(Section):
    data: Path
    """A table (CSV, Parquet, xlsx, ARFF, JSON lines), arrays (.npz, HDF5), or a folder of images or of IDX files."""
    label: Text | None = None
    """The column or array that holds the labels, by name or by position."""
    test: Path | None = None
    """A file or folder of test rows. Without it, the data is split at random, in the same proportion for each class."""
    model: str | None = None
    """A model's file, `module:function` or `file.py:function`. Loading it may run its code. Without one, two networks
    are trained."""
    weights: Path | None = None
    """A file with the state dict of a model that is given as `module:function`."""
    models: dict[StudyName, Given] = {}
    """Several models by name, in place of `model`."""
    norm: Annotated[Literal["2", "inf"], BeforeValidator(str)] = "2"
    """The norm in which attacks and distances are measured: 2 (the ordinary length) or inf (the largest change in one
    feature)."""
    bounds: tuple[float, float] | dict[Text, tuple[float | None, float | None]] | None = None
    """The least and greatest valid value, after any division. Attacks stay between them."""
    fixed: Names = []
    """Columns of numbers that an attacker cannot change."""
    budgets: Annotated[Rising[Budget], BeforeValidator(_as_list)] | None = None
    """The distances that an attacker may move a point, such as 0.5 or 8/255. By default they follow from the distances
    at which errors were found."""
    effort: PositiveFloat = 1.0
    """Scales the length of each attack, and of each search for a proof."""
    harden: bool = False
    """Fine-tune a copy of each torch model with adversarial training, and judge it too."""
    harden_eps: Annotated[Budget, Field(gt=0)] | None = None
    """The attacker's budget during that fine-tuning. By default it follows from how far the training rows are from the
    model's errors."""
    harden_epochs: PositiveInt | None = None
    """The epochs of that fine-tuning. By default there are 4, or as many as make 500 steps."""
    fail_under: Annotated[list[Requirement], BeforeValidator(_as_requirements)] = []
    """Require a proof that each model's robust accuracy at the budget EPS is at least ACCURACY. The exit code is 3 if
    that is refuted, and 4 if it is neither proved nor refuted."""
    accept_attacks: bool = False
    """Let a requirement pass without a proof, if the attacks do not refute it."""
    standardize: bool = False
    """Measure distances in each column's standard deviations. A given model still gets the data's own units."""
    divide_by: PositiveFloat = 1.0
    """Divide all values by this, such as 255 for a model that takes pixels from 0 to 1."""
    shape: Annotated[list[PositiveInt], Field(min_length=1)] | None = None
    """Give each row this shape, such as 8 8 for small images."""
    resize: tuple[PositiveInt, PositiveInt] | None = None
    """Give a folder's images this height and width."""
    classes: Annotated[list[Text], Field(min_length=2)] | None = None
    """The labels in the order of the model's logits. By default they are sorted."""
    id: Text | None = None
    """The column that names the rows."""
    ignore: Names = []
    """Columns to leave out."""
    keep: Names = []
    """Columns that are features, although they look like row numbers."""
    missing: Literal["error", "drop", "median"] = "error"
    """What a missing value leads to: an error, dropping its row (drop), or its column's median (median)."""
    decimal: Literal[".", ","] | None = None
    """A table's decimal mark, where its values leave that open."""
    encoding: str = "utf-8"
    """A table's text encoding."""
    codims: Rising[Annotated[int, Field(ge=0, le=2000)]] | None = None
    """Embed the data in each of these numbers of extra dimensions, and draw how the robustness of new networks changes,
    as the paper's Figure 9 does."""
    retrainings: PositiveInt = 5
    """How many networks are trained for each number of extra dimensions."""
    points: PositiveInt = 500
    """How many test points are attacked, or searched for their nearest error."""
    seed: NonNegativeInt = 0
    """The seed of the split into training and test rows."""
    threads: PositiveInt = 1
    """The number of threads for each job. Several jobs run side by side."""

    @property
    def given(self) -> dict[str, Given]:
        return {GIVEN: Given(model=self.model, weights=self.weights)} if self.model else self.models

    @property
    def reading(self) -> dict[str, Any]:
        """The keywords of `read_data`, but for the files."""
        names = "label bounds fixed standardize divide_by shape resize classes id ignore keep missing decimal encoding"
        return self.model_dump(include={*names.split(), "seed"})

    @property
    def attack(self) -> dict[str, Any]:
        gates = sorted({eps for eps, _ in self.fail_under if eps})
        return self.model_dump(include={"norm", "budgets", "effort"}) | {"gates": gates}

    @property
    def hardening(self) -> dict[str, Any]:
        return {"norm": self.norm, "eps": self.harden_eps, "epochs": self.harden_epochs}

    @model_validator(mode="after")
    def _options_agree(self) -> Self:
        if isinstance(self.bounds, tuple) and not self.bounds[0] < self.bounds[1]:
            raise ValueError("bounds must be a low value and then a higher one")
        if isinstance(self.bounds, tuple) and self.standardize:
            raise ValueError("one pair of bounds for all columns cannot go with standardize: give them by column")
        if self.model and self.models:
            raise ValueError("give model or models, but not both")
        if self.weights and not self.model:
            raise ValueError("weights need a model given as module:function")
        if self.budgets and not self.budgets[-1]:
            raise ValueError("budgets need a value above 0")
        if self.harden and not self.given:
            raise ValueError("harden needs a torch model of yours. Without one, a study trains a robust network anyway")
        if (self.harden_eps or self.harden_epochs) and not self.harden:
            raise ValueError("harden_eps and harden_epochs need harden")
        if self.accept_attacks and not self.fail_under:
            raise ValueError("accept_attacks needs fail_under")
        names = [BASELINE, CONTROL, *self.models, *(HARDENED.format(name) for name in self.models if self.harden)]
        folded = [name.casefold() for name in names]  # they name files
        if taken := [name for name in self.models if folded.count(name.casefold()) > 1]:
            raise ValueError(f"the name {taken[0]} is taken: give that model another")
        return self
