"""Settings of the papers' experiments: Circles and Planes, Figure 2, MNIST and Adversarial Spheres."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt, model_validator

from codim.config.fields import Budgets, Rising, Section
from codim.datasets.mnist_files import CHECKSUMS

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


class Tradeoff(Section):
    dimensions: Rising[Annotated[int, Field(ge=2, le=2000)]] = [2, 5, 10, 25, 50, 100]
    """Figure 2 trains networks to be robust under L∞ on two concentric spheres, and measures them under L2. These are
    the dimensions d of its input space."""
    retrainings: PositiveInt = 5
    """The number of Figure 2's networks in each dimension."""
    samples: PositiveInt = 5000
    """The number of training points on each sphere."""
    hidden_units: PositiveInt = 200
    """The width of the network's one hidden ReLU layer."""
    epochs: PositiveInt = 30
    """The number of passes over the training set. The budget of training rises to its full size over the first half."""
    learning_rate: PositiveFloat = 0.01
    """Adam's learning rate at the start. It falls linearly to 0."""
    share_of_reach: Annotated[float, Field(gt=0, le=1)] = 0.8
    """The L∞ budget of training, as a share of 1/√d, which is the largest budget that any classifier could
    withstand."""
    effort: PositiveFloat = 0.1
    """Scales the length of the search for each point's nearest error. These networks are hard to solve: at 1, more
    points get an exact answer, but the search takes far longer."""


Share = Annotated[float, Field(ge=0, le=1)]
Sha256 = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class Checksums(Section):
    train_images: Sha256 = CHECKSUMS["train_images"]
    """The SHA-256 of the decompressed training images. With any other, the figures say that the data is not MNIST."""
    train_labels: Sha256 = CHECKSUMS["train_labels"]
    """The SHA-256 of the decompressed training labels."""
    test_images: Sha256 = CHECKSUMS["test_images"]
    """The SHA-256 of the decompressed test images."""
    test_labels: Sha256 = CHECKSUMS["test_labels"]
    """The SHA-256 of the decompressed test labels."""


class Natural(Section):
    checkpoint: Path | None = None
    """Your own state dict for Madry's network, used instead of training."""
    initialization: Literal["pytorch", "madry"] = "pytorch"
    """The initial weights. `madry` is as published: truncated normal weights (σ 0.1) and biases of 0.1."""
    epochs: PositiveInt = 3
    """Passes over the training set."""
    max_steps: PositiveInt | None = None
    """Stop after this many steps, if that comes first."""
    batch_size: PositiveInt = 100
    """Images in a step."""
    learning_rate: PositiveFloat = 1e-3
    """Adam's learning rate."""
    schedule: Literal["constant", "linear"] = "linear"
    """The learning rate's schedule. `linear` takes it down to 0."""


class Robust(Natural):
    epochs: PositiveInt = 8
    batch_size: PositiveInt = 50
    eps: Annotated[float, Field(gt=0, le=1)] = 0.3
    """The training adversary's L∞ budget."""
    steps: PositiveInt = 5
    """The number of PGD steps that the training adversary takes."""
    step_size: PositiveFloat = 0.1
    """The length of each of those steps."""
    ramp: Share = 0.25
    """The share of training over which the budget rises from 0."""
    precision: Literal["auto", "float32"] = "auto"
    """The training adversary's precision. `auto` is bfloat16 on hardware that has it. Evaluation is in float32."""
    compiled: bool = False
    """Whether to compile the attacked network on a GPU. It takes about 15 s and a C compiler."""


class Mnist(Section):
    folder: Path | None = None
    """A folder with the four IDX files, gzipped or not. If unset: `$CODIM_MNIST_DIR`, then the mirrors."""
    mirrors: list[Annotated[str, Field(pattern="^https?://")]] = [
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        "https://storage.googleapis.com/cvdf-datasets/mnist/",
    ]
    """Where to download from, in order."""
    checksums: Checksums = Checksums()
    retrainings: PositiveInt = 1
    """How many natural and robust networks to train, each from its own seed. A `checkpoint` stays one network."""
    training_images: PositiveInt | None = None
    """Train on the first so many images only."""
    test_images: PositiveInt = 2000
    """Size of the seeded sample of test images that is attacked."""
    budgets: Budgets = [step / 20 for step in range(11)]
    """L∞ budgets to attack at."""
    steps: PositiveInt = 30
    """Steps of BIM."""
    step_size: PositiveFloat | None = 0.05
    """The length of BIM's steps; `null` makes it 2.5·ε/steps."""
    pgd_steps: PositiveInt = 100
    """Steps of PGD, each of 2.5·ε/steps."""
    neighbors: PositiveInt = 100
    """The number k of neighbours in the attack on nearest neighbours."""
    neighbor_steps: PositiveInt = 10
    """Steps of the attack on nearest neighbours, each of 2.5·ε/steps."""
    eps_inf: PositiveFloat = 0.3
    """The L∞ budget where a figure has only one: Figure 14, the baselines and the projection attack."""
    eps_2: PositiveFloat = 2.0
    """The L2 budget of the projection attack."""
    projection_images: PositiveInt = 200
    """Test images that the projection attack is run on."""
    projection_candidates: PositiveInt = 10_000
    """Test images that the projection attack projects."""
    threads: PositiveInt = 8
    """Threads of each job that runs the network on a CPU, if `--cores` allows."""
    natural: Natural = Natural()
    robust: Robust = Robust()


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
