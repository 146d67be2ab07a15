"""The training loop, and one retraining by it on a stored dataset."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from codim.cache.fingerprints import visible_fingerprint
from codim.datasets.dataset import Dataset
from codim.errors import NonFiniteScores
from codim.geometry.threat import Bounds, Threat
from codim.models.classifier import Network, as_network
from codim.models.outputs import Logits, check_labels, set_mode
from codim.models.structure import is_own
from codim.points import is_table
from codim.progress import Progress
from codim.runtime import Scalar, flushed_denormals, seeded_torch
from codim.training.checkpoint import Checkpoint, remove_checkpoint
from codim.training.learners import AutogradLearner, Batches, Learner, Loss, Shuffled, learner_for
from codim.training.recipe import Recipe

if TYPE_CHECKING:
    from codim.training.adversary import Adversary, Opponent


def train(
    model: nn.Module,
    x: Any,
    y: Tensor | ArrayLike,
    recipe: Recipe = Recipe(),  # noqa: B008 (frozen)
    adversary: "Adversary | None" = None,  # noqa: UP037 (or `inspect.signature` would fail on it)
    *,
    loss: Loss | None = None,
    bounds: Bounds = None,
    fixed: Any = None,
    seed: int = 0,
    checkpoint: Path | str | None = None,
) -> list[float]:
    """Train or fine-tune a torch module in place, with or without an adversary, and leave it in evaluation mode.

    Args:
        x, y: The training points (n, ...), as an array, a tensor or a DataFrame, and their class numbers (n,).
        recipe: The optimiser and its settings. The default learning rate is far too high for fine-tuning.
        adversary: An `Adversary` that attacks each batch before the model learns from it.
        loss: A function `loss(model, x, y, strength)` that returns a batch's mean loss, in place of the cross-entropy.
            `strength` is 1, or rises from 0 to 1 over the recipe's `ramp`.
        bounds, fixed: The range (low, high) that the adversary stays in, and the features that it never changes.
        seed: The seed of the batches' order, of the adversary's starts and of dropout.
        checkpoint: A file to save the run in between epochs. An interrupted run goes on from there to the result that
            it would have had. The file is removed when the run ends.

    Returns:
        Each epoch's mean loss. If training diverges, the list ends early, with a loss that is not finite.
    """
    path, names = Path(checkpoint) if checkpoint else None, list(x.columns) if is_table(x) else None
    trained = as_network(model, x).model
    with torch.inference_mode(False), _in_float32(trained):
        batches = stored_batches(trained, x, y)
        threat = None
        if adversary:
            threat = Threat.around(x if names else batches.x, adversary.norm, bounds, fixed)  # batches have no names
        losses = list(epochs(trained, batches, recipe, adversary, loss=loss, threat=threat, seed=seed, checkpoint=path))
    if names and not hasattr(model, "feature_names_in_"):  # as in scikit-learn, so that later tables match by name
        vars(model)["feature_names_in_"] = names
    if path:
        remove_checkpoint(path)
    return losses


@contextmanager
def _in_float32(model: nn.Module) -> Iterator[None]:
    """Train in float32, since in 16 bits small updates vanish, and Adam's second moment underflows."""
    tensors = chain(model.parameters(), model.buffers())
    halved = [(tensor, tensor.dtype) for tensor in tensors if tensor.dtype in (torch.float16, torch.bfloat16)]
    for tensor, _ in halved:
        tensor.data, tensor.grad = tensor.data.float(), None
    try:
        yield
    finally:
        for tensor, dtype in halved:
            tensor.data, tensor.grad = tensor.data.to(dtype), None


def stored_batches(model: nn.Module, x: Tensor | ArrayLike, y: Tensor | ArrayLike) -> Shuffled:
    network = as_network(model)
    x, y = network.checked(x, y)
    if not len(x):
        raise ValueError("there are no training points")
    with network.evaluating(), torch.no_grad():
        logits = Logits(network.new_probe(x, repeatable=False))  # a model's noise does training no harm
        check_labels(y, logits(x[:1]).shape[1])
    return Shuffled(x, y)


def epochs(
    model: nn.Module,
    batches: Batches,
    recipe: Recipe,
    adversary: Adversary | None = None,
    *,
    loss: Loss | None = None,
    threat: Threat | None = None,
    seed: int = 0,
    checkpoint: Path | None = None,
    learner: Learner | None = None,
) -> Iterator[float]:
    """Yield each epoch's mean loss, with the model in evaluation mode meanwhile.

    The weights are updated by the quickest learner that fits, unless one is given. `threat` limits the adversary.
    """
    example, _ = next(batches.epoch(recipe.batch_size, np.random.default_rng(0)))
    network = Network(model)
    learner = learner or learner_for(network, batches, example, recipe, loss, attacked=adversary is not None)
    opponent = adversary.against(network, example, threat) if adversary else None

    def eager_step(x: Tensor, y: Tensor, noise: Tensor | None, rate: Scalar, strength: Scalar) -> Scalar:
        if opponent and noise is not None:
            x = opponent.perturb(x, y, noise, strength)
        return learner.update(x, y, rate, strength)

    step: Callable[..., Any] = (opponent and opponent.fused_with(learner, batches)) or eager_step
    if example.is_cuda and is_replayable(network, example, loss, opponent):
        from codim.training.learners import Graphed

        step = Graphed(eager_step, example.device)

    # Only autograd runs the model itself, so only it needs the layers' modes and torch's generator.
    training_mode = (
        partial(_training_mode, model, example.device) if isinstance(learner, AutogradLearner) else nullcontext
    )
    set_mode(model, False)

    per_epoch = math.ceil(len(batches) / recipe.batch_size)
    total = min(recipe.epochs * per_epoch, recipe.max_steps or math.inf)
    state = {f"model/{name}": value for name, value in model.state_dict().items() if torch.is_tensor(value)}
    state |= {f"optimizer/{name}": value for name, value in learner.state().items()}
    run = repr((recipe, adversary, threat.bounds if threat else None, seed, len(batches)))
    if checkpoint and threat and not threat.uniform:  # repr shortens arrays
        run += visible_fingerprint([threat.bounds, threat.fixed])
    saved = Checkpoint(checkpoint, state, run, (model, loss, batches))
    losses = saved.restore()
    yield from losses
    progress = Progress(f"training seed {seed}", int(total), done=len(losses) * per_epoch)
    for epoch in range(len(losses), math.ceil(total / per_epoch)):
        # Each epoch has its own stream of chance, so a checkpoint needs no generator's state.
        rng = np.random.Generator(np.random.SFC64([seed, epoch]))
        first, summed = epoch * per_epoch, 0.0
        count = int(min(per_epoch, total - first))
        with flushed_denormals(), torch.enable_grad(), training_mode(int(rng.integers(2**62))):
            for number, (x, y) in enumerate(islice(batches.epoch(recipe.batch_size, rng), count), first):
                noise = opponent.draw(rng, x) if opponent else None
                rate, strength = recipe.rate(epoch, number / total), recipe.strength((number + 1) / total)
                summed = summed + step(x, y, noise, rate, strength)
                progress.advance()
        losses.append(float(summed) / count)
        yield losses[-1]
        if not math.isfinite(losses[-1]):
            return
        saved.save(losses)


def is_replayable(network: Network, example: Tensor, loss: Loss | None, opponent: Opponent | None) -> bool:
    """Whether a step is safe to capture as a CUDA graph, which replays kernels and skips all Python.

    A user's code may branch or count, cleverhans reads from the GPU, and limits by feature are copied to it.
    """
    plain = network.structure(example).plain
    if loss is None:
        own_loss = plain
    else:
        function = getattr(loss, "func", loss)  # inside a partial
        own_loss = str(getattr(function, "__module__", "")).startswith("codim.")
    own_attack = opponent is None or (plain and opponent.backend == "codim" and opponent.ascent.threat.uniform)
    return own_loss and own_attack and is_own(network.model)


@contextmanager
def _training_mode(model: nn.Module, device: torch.device, seed: int) -> Iterator[None]:
    set_mode(model, True)
    try:
        with seeded_torch(seed, device):
            yield
    finally:
        set_mode(model, False)


_JUDGED_POINTS = 10_000


def retrain(
    model: nn.Module,
    dataset: Dataset,
    *,
    seed: int,
    recipe: Callable[[], Recipe],
    adversary: Callable[[], Any] | None = None,
    **options: Any,
) -> Iterator[dict[str, Any]]:
    """Train `model`, and yield the facts of each state of it that is worth keeping: here, the last."""
    batches = stored_batches(model, dataset.x_train, dataset.y_train)
    opponent = adversary() if adversary else None
    threat = dataset.threat(opponent.norm, dataset.x_train) if opponent else None
    losses = list(epochs(model, batches, recipe(), opponent, threat=threat, seed=seed, **options))
    yield {"losses": losses, **training_status(model, dataset, losses[-1])}


def training_status(model: nn.Module, dataset: Dataset, last_loss: float = 0.0) -> dict[str, Any]:
    """Judge a run. It has `collapsed` if its training accuracy is nearer to a constant guess's than to 1."""
    diverged = {"status": "diverged", "train_accuracy": math.nan}
    if not (math.isfinite(last_loss) and all(value.isfinite().all() for value in model.parameters())):
        return diverged
    stride = math.ceil(len(dataset.y_train) / _JUDGED_POINTS)
    x, y = dataset.x_train[::stride], dataset.y_train[::stride]
    try:
        accuracy, guessing = float(np.mean(Network(model).predict(x) == y)), np.bincount(y).max() / len(y)
    except NonFiniteScores:  # the last step left finite weights whose products overflow
        return diverged
    return {"status": "ok" if accuracy >= (1 + guessing) / 2 else "collapsed", "train_accuracy": accuracy}
