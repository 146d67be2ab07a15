"""Settings of the MNIST experiments."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from codim.config.fields import Budgets, Section
from codim.datasets.mnist_files import CHECKSUMS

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
