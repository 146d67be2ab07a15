"""What a job is likely to take, and what it asks of a scheduler, from rates measured on one core.

`benchmarks/workflow.py` checks them.
"""

import math
from dataclasses import dataclass, replace

SECONDS_AN_IMAGE_PASS = 2e-4  # through Madry's network, forward or back
SECONDS_A_NEIGHBOR_SEARCH = 1.5e-3  # among MNIST's 60,000 images
SECONDS_AN_EXACT_RADIUS = 1.5e-2  # likewise
SECONDS_A_NETWORK_RADIUS = 2e-4  # with 100 hidden units: the mean of the paper's networks, whose hardest take 1.5e-3
MOST_SECONDS_A_NETWORK_RADIUS = 0.3  # the hardest seen: 400 units on Circles at codimension 10
SLOWDOWN_THROUGH_CLEVERHANS = 3
PASSES_AN_UPDATE = 3  # forward, back, and to the weights
SECONDS_A_CELL, SECONDS_A_COORDINATE = 2e-7, 4e-9  # of 1-NN's radii on synthetic data, for each pair of points
SLOWDOWN_LINF = 150  # an exact radius then takes linear programs
# Passes for each test point: scoring one budget, 1-NN's search included; a measure with its own attacks; all attacks.
PASSES_A_SCORE, PASSES_A_MEASURE, PASSES_A_WORST_CASE = 2, 500, 900
PASSES_IN_ROW_SPACE = 1.5  # a whole attack in training
# Core-seconds for one point in training: a fixed part, and a part for each weight.
UPDATE_IN_CLOSED_FORM, UPDATE_BY_AUTOGRAD, UPDATE_A_WEIGHT = 0.6e-6, 2.2e-6, 5.5e-11
STACK_PASS, STACK_PASS_A_WEIGHT = 0.15e-6, 4.5e-11

_MARGIN, _START_MINUTES = 3, 10  # for a slower or busier node, and for imports from a shared disk
_GPU_GAIN, _GPU_HOST_MB = 10, 2000
_SECONDS_TO_START, _SECONDS_TO_DRAW = {"dataset": 0.1, "train": 0.2, "attack": 0.2, "evaluate": 0.2}, 1.2
_SECONDS_TO_IMPORT = 1.6  # for a job that cannot fork from the warm process


@dataclass(frozen=True)
class Cost:
    """What a job takes.

    `device` is where its networks run: cpu, cuda or auto. `seconds`, imports apart, and `mb` are one core's.
    A GPU shortens only a `heavy` job, and no job counts on more than two threads' worth of speed.
    """

    threads: int = 1
    mb: int = 1200
    seconds: float = 0.5
    device: str = "cpu"
    heavy: bool = False
    seconds_a_pass: float = 0  # of one point through the job's network, by which later jobs are sized
    shallow: bool = False  # that network has one hidden ReLU layer, which makes L2 attacks cheap

    def of_passes(self, count: float) -> Cost:
        return replace(self, seconds=count * self.seconds_a_pass)

    def core_seconds(self, stage: str) -> float:
        """What the job is likely to take, with its imports."""
        gain = _GPU_GAIN if self.heavy and self.device != "cpu" else 1
        cold = self.threads > 1 or self.device != "cpu"
        importing = _SECONDS_TO_IMPORT if cold else 0
        return _SECONDS_TO_START.get(stage, _SECONDS_TO_DRAW) + importing + self.seconds / gain

    @property
    def mem_mb(self) -> int:
        return self.mb if self.device == "cpu" else self.mb + _GPU_HOST_MB

    @property
    def minutes(self) -> int:
        gain = _GPU_GAIN if self.heavy and self.device != "cpu" else min(self.threads, 2)
        return _START_MINUTES + math.ceil(_MARGIN * self.seconds / 60 / gain)


def dense_pass(weights: int) -> float:
    """Core-seconds for one point's pass through dense layers, the calls around a batch of 128 included."""
    return 1e-6 + 4e-11 * weights
