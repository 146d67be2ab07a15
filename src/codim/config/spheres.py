"""Settings of the Adversarial Spheres experiments."""

from typing import Annotated, Literal, Self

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
    """The dimension n of the space that holds the two spheres."""
    outer_radius: Annotated[float, Field(gt=1)] = 1.3
    """The radius R of the outer sphere. The inner sphere's radius is 1."""
    hidden_units: Width = 1000
    """The number of units in each hidden layer."""
    initialization: Literal["pytorch", "glorot", "he", "normal"] = "pytorch"
    """The initial weights of the ReLU network's hidden layers, from smallest to largest. `normal` has σ = 1."""
    batch_size: Annotated[int, Field(ge=2), AfterValidator(_divides_round)] = 50
    """The number of points in a training step. It must divide 10,000."""
    learning_rate: PositiveFloat = 1e-4
    """Adam's learning rate."""
    relu_points: Points = 2_000_000
    """How many fresh points the ReLU network is trained on. All counts of training points are multiples of 10,000."""
    quadratic_points: Points = 10_000_000
    """How many fresh points the quadratic network is trained on. It stops sooner if a snapshot provably makes no
    error."""
    training_set: Points | None = 1_000_000
    """A second quadratic network only ever sees this many different points; `null` leaves it out."""
    training_set_points: Points = 3_000_000
    """How many points that second network is trained on, counting repeats."""
    other_widths: list[Width] = [200]
    """The widths of further ReLU networks, for the figure `spheres_bound`."""
    other_width_points: Points | None = None
    """How many points the networks of other widths are trained on; `null` means `relu_points`."""
    other_dimensions: list[Dimension] = [20, 50, 100, 200]
    """Further values of n at which the ReLU network is trained and attacked."""
    other_dimension_points: Points = 500_000
    """How many points the ReLU network is trained on at `other_dimensions`."""
    long_dimensions: list[Dimension] = []
    """Further values of n at which the ReLU network is trained on all `relu_points`, and tested on `test_points`."""
    snapshots: Rising[Points] = [
        *(digit * 10**power for power in (4, 5, 6) for digit in (1, 2, 5)),
        *(digit * 10**7 for digit in (1, 2, 3, 4)),
    ]
    """The numbers of training points after which a network is saved and measured, besides the last."""
    test_points: Annotated[int, Field(ge=2)] = 2_000_000
    """The trained ReLU network's errors are counted on this many fresh points, half on each sphere."""
    other_test_points: Annotated[int, Field(ge=2)] = 400_000
    """The errors of earlier snapshots, and of all other networks, are counted on this many fresh points."""
    enough_errors: PositiveInt = 200
    """Counting on a sphere stops at this many errors."""
    attacked_points: PositiveInt = 250
    """The manifold attack starts from this many points on each sphere."""
    steps: PositiveInt = 200
    """The most steps that the attack takes from a point."""
    step_size: PositiveFloat = 0.02
    """The length of each of those steps, along the sphere."""
    pair_points: Annotated[int, Field(ge=2)] = 10_000
    """The closest pair among this many random points shows how far apart samples are."""
    slice_resolution: Annotated[int, Field(ge=11)] = 151
    """The number of grid points along each side of a slice through the decision boundary."""
    threads: PositiveInt = 1
    """The threads of each job on a CPU. Batches of 50 gain little from more."""

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.other_dimensions and self.other_dimension_points > self.relu_points:
            raise ValueError("other_dimension_points must be at most relu_points, to compare like with like")
        return self
