"""The training loop."""

import math
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from codim.attacks.balls import Bounds, Scalar, cube_noise
from codim.attacks.gradient import checked_points
from codim.models.logits import check_labels, logits_of
from codim.models.shallow import shallow_weights
from codim.progress import Progress
from codim.runtime import flushed_denormals, seeded_torch
from codim.training.adversary import Adversary
from codim.training.batches import Batches, Shuffled
from codim.training.checkpoint import Checkpoint
from codim.training.cuda_graph import Graphed
from codim.training.learners import AutogradLearner, Learner, Loss, ShallowLearner
from codim.training.recipe import Recipe


def train(
    model: nn.Module,
    x: Tensor | ArrayLike,
    y: Tensor | ArrayLike,
    recipe: Recipe = Recipe(),  # noqa: B008 (frozen)
    adversary: Adversary | None = None,
    *,
    loss: Loss | None = None,
    bounds: Bounds = None,
    seed: int = 0,
    checkpoint: Path | None = None,
) -> list[float]:
    """Train `model` in place and return each epoch's mean loss, which ends early if it diverges.

    The loss is cross-entropy unless given. With a `checkpoint` file, an interrupted run goes on from its
    last saved epoch to the result that it would have had.
    """
    x, y = checked_points(model, x, y, bounds)
    if not len(x):
        raise ValueError("there are no training points")
    check_labels(y, logits_of(model, x[:1]).shape[1])
    batches = Shuffled(x, y)
    return list(epochs(model, batches, recipe, adversary, loss=loss, bounds=bounds, seed=seed, checkpoint=checkpoint))


def epochs(
    model: nn.Module,
    batches: Batches,
    recipe: Recipe,
    adversary: Adversary | None = None,
    *,
    loss: Loss | None = None,
    bounds: Bounds = None,
    seed: int = 0,
    checkpoint: Path | None = None,
) -> Iterator[float]:
    """Yield each epoch's mean loss, with the model in evaluation mode meanwhile."""
    example, _ = next(batches.epoch(recipe.batch_size, np.random.default_rng(0)))
    learner = _learner(model, batches, recipe, loss, attacked=adversary is not None)
    opponent = adversary and adversary.against(model, example, bounds)

    def eager_step(x: Tensor, y: Tensor, noise: Tensor | None, rate: Scalar, strength: Scalar) -> Scalar:
        if opponent and noise is not None:
            x = opponent(x, y, noise, strength)
        return learner.update(x, y, rate, strength)

    # cleverhans reads values back from the GPU, which a graph cannot do.
    graphed = example.is_cuda and (adversary is None or adversary.backend == "codim")
    step: Callable[..., Any] = Graphed(eager_step) if graphed else eager_step

    per_epoch = math.ceil(len(batches) / recipe.batch_size)
    total = min(recipe.epochs * per_epoch, recipe.max_steps or math.inf)
    state = {f"model/{name}": value for name, value in model.state_dict().items()}
    state |= {f"optimizer/{name}": value for name, value in learner.state().items()}
    saved = Checkpoint(checkpoint, state, repr((recipe, adversary, bounds, seed, len(batches))))
    losses = saved.restore()
    yield from losses
    progress = Progress(f"training seed {seed}", int(total), done=len(losses) * per_epoch)
    for epoch in range(len(losses), math.ceil(total / per_epoch)):
        # Each epoch has its own stream of chance, so a checkpoint needs no generator's state.
        rng = np.random.Generator(np.random.SFC64([seed, epoch]))
        first, summed = epoch * per_epoch, 0.0
        count = int(min(per_epoch, total - first))
        model.train()
        with flushed_denormals(), torch.enable_grad(), seeded_torch(int(rng.integers(2**62)), example.device):
            for number, (x, y) in enumerate(islice(batches.epoch(recipe.batch_size, rng), count), first):
                noise = cube_noise(rng, x) if opponent else None
                rate, strength = recipe.rate(epoch, number / total), recipe.strength((number + 1) / total)
                summed = summed + step(x, y, noise, rate, strength)
                progress.advance()
        model.eval()
        losses.append(float(summed) / count)
        yield losses[-1]
        if not math.isfinite(losses[-1]):
            return
        saved.save(losses)


def _learner(model: nn.Module, batches: Batches, recipe: Recipe, loss: Loss | None, attacked: bool) -> Learner:
    weights = shallow_weights(model)
    plain = weights is not None and len(list(model.children())) == 3 and len(weights.w2) > 1
    trained = sum(p.requires_grad and p.is_contiguous() for p in model.parameters())
    if weights is None or loss is not None or not plain or trained != 4:
        return AutogradLearner(model, recipe, loss)
    columns = None
    if isinstance(batches, Shuffled) and not attacked and not recipe.weight_decay:
        used = np.flatnonzero(batches.x.numpy().any(0))
        columns = used if 2 * len(used) < batches.x.shape[1] else None
    return ShallowLearner(weights, recipe, columns)
