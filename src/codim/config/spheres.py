"""Settings of the Adversarial Spheres experiments."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt, model_validator

from codim.config.fields import Rising, Section

_ROUND = 10_000  # training draws this many points at a time
Points = Annotated[int, Field(gt=0, multiple_of=_ROUND)]
Dimension = Annotated[int, Field(ge=3, le=5000)]
Width = Annotated[int, Field(ge=1, le=5000)]


def _divides_round(batch_size: int) -> int:
    if _ROUND % batch_size:
        raise ValueError(f"must divide {_ROUND}")
    return batch_size


class Spheres(Section):
    dimension: Dimension = 500
    """n: the spheres lie in R^n."""
    outer_radius: Annotated[float, Field(gt=1)] = 1.3
    """R. The inner radius is 1."""
    hidden_units: Width = 1000
    """Units in each hidden layer."""
    batch_size: Annotated[int, Field(ge=2), AfterValidator(_divides_round)] = 50
    """Points in a step. It must divide 10,000."""
    learning_rate: PositiveFloat = 1e-4
    """For Adam."""
    relu_points: Points = 2_000_000
    """Training points of the ReLU network. All such counts are multiples of 10,000."""
    quadratic_points: Points = 10_000_000
    """Training points of the quadratic network, unless a snapshot is provably perfect before."""
    training_set: Points | None = 1_000_000
    """A second quadratic network only ever sees this many different points; `null` leaves it out."""
    training_set_points: Points = 3_000_000
    """Its training points, counting repeats."""
    other_widths: list[Width] = [200]
    """Hidden units of further ReLU networks, which are set against the bound."""
    other_dimensions: list[Dimension] = [20, 50, 100, 200]
    """Further values of n at which the ReLU network is trained and attacked."""
    other_dimension_points: Points = 500_000
    """Training points at those."""
    snapshots: Rising[Points] = [
        *(digit * 10**power for power in (4, 5, 6) for digit in (1, 2, 5)),
        *(digit * 10**7 for digit in (1, 2, 3, 4)),
    ]
    """Numbers of training points after which a network is also measured."""
    test_points: Annotated[int, Field(ge=2)] = 2_000_000
    """Fresh points, half on each sphere, that the ReLU network's error is counted on after training."""
    other_test_points: Annotated[int, Field(ge=2)] = 400_000
    """The same for earlier snapshots and all other networks."""
    enough_errors: PositiveInt = 200
    """Counting on a sphere stops at this many errors."""
    attacked_points: PositiveInt = 250
    """Points on each sphere that the manifold attack starts from."""
    steps: PositiveInt = 200
    """The most steps that it takes."""
    step_size: PositiveFloat = 0.02
    """Their length along the sphere."""
    pair_points: Annotated[int, Field(ge=2)] = 10_000
    """Random points whose closest pair gives distances a scale."""
    slice_resolution: Annotated[int, Field(ge=11)] = 151
    """Grid points along each side of a slice."""
    threads: PositiveInt = 1
    """Threads of each job on a CPU. Batches of 50 gain little from more."""

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.other_dimensions and self.other_dimension_points > self.relu_points:
            raise ValueError("other_dimension_points must be at most relu_points, to compare like with like")
        return self
