"""Settings of the Circles and Planes experiments. The defaults are the paper's."""

from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from codim.config.fields import Budgets, Section

Cover = Annotated[float, Field(ge=0.05, le=10)]


class Circles(Section):
    samples: PositiveInt = 1000
    """Random points on each circle, for training and again for testing."""


class Planes(Section):
    cover: Cover = 1.0
    """The training grid is a δ-cover for this δ."""
    covers: Annotated[list[Cover], Field(min_length=1)] = [1.0, 0.5, 0.25]
    """The covers that Figure 11 compares."""


class Training(Section):
    epochs: PositiveInt = 250
    """Passes over the training set."""
    batch_size: PositiveInt = 128
    """Points in a step."""
    hidden_units: PositiveInt = 100
    """Width of the one hidden layer."""
    learning_rate: PositiveFloat = 0.1
    """For Adam and SGD. SGD's falls tenfold every 100 epochs."""
    adversary: Literal["cleverhans", "pgd", "sign"] = "cleverhans"
    """The L2 step of adversarial training: `cleverhans` (the paper's procedure), `pgd` (sound) or `sign`."""
    eps: PositiveFloat = 1.0
    """The training adversary's L2 budget."""
    steps: PositiveInt = 30
    """Its steps."""
    step_size: PositiveFloat = 0.05
    """Their length."""
    backend: Literal["codim", "cleverhans"] = "codim"
    """`cleverhans` runs the training adversary through cleverhans itself, which is far slower."""

    @model_validator(mode="after")
    def _cleverhans_has_the_step(self) -> Self:
        if (self.backend, self.adversary) == ("cleverhans", "pgd"):
            raise ValueError("backend cleverhans has no sound L2 step, so adversary cannot be pgd")
        return self


class Evaluation(Section):
    budgets: Budgets = [step / 20 for step in range(21)]
    """L2 budgets to attack at. The reach is 1."""
    steps: PositiveInt = 30
    """Steps of BIM and PGD."""
    step_size: PositiveFloat | None = 0.05
    """Their length; `null` makes it 2.5·ε/steps."""
    backend: Literal["codim", "cleverhans"] = "codim"
    """`cleverhans` attacks through cleverhans itself, whose step stalls on confident networks."""
