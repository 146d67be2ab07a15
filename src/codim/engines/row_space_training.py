"""A step of adversarial training in which the update takes its forward pass from the attack."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from codim.attacks.ascent import Ascent, Engine
from codim.attacks.balls import cube_noise
from codim.engines.row_space import ascend_row_space, attack_arrays
from codim.engines.row_space_products import first_layer, product
from codim.engines.shallow_update import ArrayLearner, shallow_gradients
from codim.engines.update_kernel import logit_gradient
from codim.kernels import kernel
from codim.models.structure import ShallowWeights


class RowSpaceStep:
    """An attack and then an update, as one step. `used` has the inputs that are not always 0, if they are known."""

    def __init__(self, learner: ArrayLearner, ascent: Ascent, eps: float, used: NDArray | None) -> None:
        self.learner, self.ascent, self.eps, self.used = learner, ascent, eps, used
        self.weights = ShallowWeights(*learner.arrays)

    @staticmethod
    def fits(engine: Engine, learner: ArrayLearner) -> bool:
        """Whether the attack runs in the row space, and the learner updates all the weights of a shallow network."""
        in_row_space = getattr(engine, "func", None) is ascend_row_space
        return in_row_space and learner.gradients is shallow_gradients and learner.columns is None

    def draw(self, rng: np.random.Generator, x: Tensor) -> Tensor:
        """The very numbers of `cube_noise`, so that a seed means the same run in every engine."""
        if not isinstance(generator := rng.bit_generator, np.random.SFC64):
            return cube_noise(rng, x)
        state = generator.state
        noise = _uniform(state["state"]["state"], x.numel())
        generator.state = state
        return torch.from_numpy(noise.reshape(x.shape).astype(self.weights.w1.dtype, copy=False))

    def __call__(self, x: Tensor, y: Tensor, noise: Tensor, rate: float, strength: float) -> float:
        weights, clean, labels = self.weights, np.ascontiguousarray(x.numpy()), y.numpy()
        hidden, radii = first_layer(clean, weights.w1, self.used), np.array([self.eps * strength])
        follow = clean.shape[1] > len(weights.w1)  # with fewer inputs than units, a new forward pass costs less
        found, _ = attack_arrays(weights, clean, hidden, labels, radii, self.ascent, noise.numpy(), strength, follow)
        points = found[0]
        if not follow:
            np.matmul(points, weights.w1.T, out=hidden)
        loss, *later = logit_gradient(hidden, weights.b1, weights.w2, weights.b2, labels)
        self.learner.descend(weights, [product(hidden, points, transposed=True), *later], rate)
        return float(loss)


@kernel()
def _uniform(state: NDArray, count: int) -> NDArray:
    """Numbers in [−1, 1], two from each word of Doty-Humphrey's generator SFC64, whose `state` moves on."""
    a, b, c, counter = state[0], state[1], state[2], state[3]
    words: NDArray = np.empty(512, np.uint64)
    noise: NDArray = np.empty(count, np.float32)
    halves: NDArray = words.view(np.int32)
    for first in range(0, count, len(halves)):
        part = noise[first : first + len(halves)]
        for i in range((len(part) + 1) // 2):
            words[i] = word = a + b + counter
            a, b, c = b ^ (b >> np.uint64(11)), c * np.uint64(9), (c << np.uint64(24) | c >> np.uint64(40)) + word
            counter += np.uint64(1)
        for i in range(len(part)):
            part[i] = np.float32(halves[i]) * np.float32(2**-31)
    state[0], state[1], state[2], state[3] = a, b, c, counter
    return noise
