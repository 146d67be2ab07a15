"""Settings of the Circles and Planes experiments. The defaults are the paper's."""

from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from codim.config.fields import Budgets, Section

Cover = Annotated[float, Field(ge=0.05, le=10)]


class Circles(Section):
    samples: PositiveInt = 1000
    """The number of random training points on each of the two circles. The test set has as many again."""


class Planes(Section):
    cover: Cover = 1.0
    """The density of the training grid on the two planes: no point of a plane is farther than this from the grid. The
    paper calls it δ. A smaller value gives more points."""
    covers: Annotated[list[Cover], Field(min_length=1)] = [1.0, 0.5, 0.25]
    """The values of δ that Figure 11 compares."""


class Training(Section):
    epochs: PositiveInt = 250
    """The number of passes over the training set, for the networks on Circles and Planes."""
    batch_size: PositiveInt = 128
    """The number of points in each step of training."""
    hidden_units: PositiveInt = 100
    """The width of the network's one hidden ReLU layer."""
    learning_rate: PositiveFloat = 0.1
    """The learning rate of both Adam and SGD. Adam's is constant, and SGD's falls tenfold every 100 epochs."""
    adversary: Literal["cleverhans", "pgd", "sign"] = "cleverhans"
    """How the attack in adversarial training takes a step. `cleverhans` is the paper's step, which shrinks where the
    network is confident. `pgd` always takes the whole step, and `sign` follows the gradient's sign."""
    eps: PositiveFloat = 1.0
    """The budget of that attack: the farthest, in the L2 norm, that it may move a training point."""
    steps: PositiveInt = 30
    """The number of steps that the attack takes on each batch."""
    step_size: PositiveFloat = 0.05
    """The length of each of those steps."""
    backend: Literal["codim", "cleverhans"] = "codim"
    """The code that runs the attack in training: `codim`, or `cleverhans` for that library itself, which is far slower
    and has no `pgd` step."""

    @model_validator(mode="after")
    def _cleverhans_has_the_step(self) -> Self:
        if (self.backend, self.adversary) == ("cleverhans", "pgd"):
            raise ValueError("backend cleverhans has no sound L2 step, so adversary cannot be pgd")
        return self


class Evaluation(Section):
    budgets: Budgets = [step / 20 for step in range(21)]
    """The L2 distances ε at which the trained networks are attacked. On Circles and Planes, no classifier can be robust
    beyond 1."""
    steps: PositiveInt = 30
    """The number of steps that the iterative attacks, BIM and PGD, take."""
    step_size: PositiveFloat | None = 0.05
    """The length of each of those steps. `null` makes it 2.5·ε/steps, and at most ε."""
    backend: Literal["codim", "cleverhans"] = "codim"
    """The code that attacks the trained networks: `codim`, or `cleverhans` for that library itself. Its steps shrink
    where a network is confident, so it overstates robustness."""
