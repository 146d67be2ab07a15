"""Settings of one study of a user's data. Each is also an option of `codim study`."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from codim.config.fields import Budgets, Rising, Section

Text = Annotated[str, Field(coerce_numbers_to_str=True)]
StudyName = Annotated[Text, Field(pattern=r"^\w[\w.-]*$", max_length=100)]


class Study(Section):
    data: Path
    """A CSV, TSV, .npz or HDF5 file, or a folder of IDX files."""
    label: Text | None = None
    """The column or array that holds the labels."""
    test: Path | None = None
    """Test rows. Without them, a seeded, stratified split is made."""
    model: str | None = None
    """A .pt2 export, `module:function` or `file.py:function`. Loading it runs its code. Without one, two
    networks are trained."""
    weights: Path | None = None
    """A state dict for `module:function`."""
    norm: Annotated[Literal["2", "inf"], BeforeValidator(str)] = "2"
    """The norm of attacks and distances: 2 or inf."""
    bounds: tuple[float, float] | None = None
    """The least and greatest valid value, after any division. Attacks stay between them."""
    budgets: Budgets | None = None
    """Budgets to attack at. By default they follow the class separation."""
    standardize: bool = False
    """Measure in each column's standard deviations. A given model still gets the data's own units."""
    divide_by: PositiveFloat = 1.0
    """Divide all values by this, such as 255 for a model that takes pixels from 0 to 1."""
    shape: Annotated[list[PositiveInt], Field(min_length=1)] | None = None
    """Give each row this shape, such as 8 8 for small images."""
    classes: Annotated[list[Text], Field(min_length=2)] | None = None
    """The labels in the order of the model's logits. By default they are sorted."""
    ignore: list[Text] = []
    """Columns to leave out."""
    keep: list[Text] = []
    """Columns that are features, although they look like row numbers."""
    decimal: Literal[".", ","] = "."
    """A table's decimal mark."""
    encoding: str = "utf-8"
    """A table's text encoding."""
    codims: Rising[Annotated[int, Field(ge=0, le=2000)]] | None = None
    """Redraw the paper's Figure 9 with these numbers of extra dimensions."""
    retrainings: PositiveInt = 5
    """Networks for each number of extra dimensions."""
    points: PositiveInt = 500
    """Test points that attacks and exact radii use."""
    seed: NonNegativeInt = 0
    """The seed of the split."""
    threads: PositiveInt = 1
    """Threads for each job. Up to three jobs run side by side."""

    @model_validator(mode="after")
    def _options_agree(self) -> Self:
        if self.bounds and not self.bounds[0] < self.bounds[1]:
            raise ValueError("bounds must be a low value and then a higher one")
        if self.bounds and self.standardize:
            raise ValueError("bounds are one range for all columns, so they cannot go with standardize")
        if self.weights and (self.model is None or self.model.lower().endswith(".pt2")):
            raise ValueError("weights need a model given as module:function")
        if self.budgets and not self.budgets[-1]:
            raise ValueError("budgets need a value above 0")
        return self
