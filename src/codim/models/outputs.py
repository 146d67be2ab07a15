"""Find the class scores in what a model returns, decide what they are, and put them on a logit's scale."""

import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, Literal, NamedTuple, Self, get_args

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from codim.errors import NonFiniteScores, UserError
from codim.points import as_array

BAD_LOGITS = "the model returned NaN or infinite logits"


def as_tensor(values: Tensor | ArrayLike) -> Tensor:
    """A tensor outside any autograd graph. It may share memory with `values`."""
    if isinstance(values, Tensor):
        return values.clone() if values.is_inference() else values.detach()
    if (array := as_array(values)).dtype.kind not in "biuf":
        raise ValueError(f"expected numbers, not values of the type {array.dtype}: give text as codes or as 0 and 1")
    shareable = array.flags.writeable and min(array.strides, default=0) >= 0
    return torch.from_numpy(array if shareable else array.copy())


def batch_size(x: Tensor) -> int:
    """The number of rows to pass at once: few enough for a processor's cache, or enough to fill a GPU."""
    values = 2**16 if x.is_cpu and x.ndim > 2 else 2**21  # an image's activations far outgrow it
    width = max(1, x.shape[1:].numel())
    fewest = min(32, max(2, 2**20 // width)) if x.is_cpu else 32
    return min(2**14, max(fewest, values // width))


def check_labels(y: Tensor, classes: int) -> None:
    labels = y.numpy(force=True)
    if len(outside := labels[labels.astype(np.uint64) >= classes]):  # a negative label wraps round
        raise ValueError(f"label {int(outside[0])} is outside the model's classes, 0 to {classes - 1}")


def lead_of(logits: Tensor, y: Tensor) -> Tensor:
    """How far the true class `y` (n,) is ahead (..., n) of its strongest rival, in `logits` (..., n, classes)."""
    true = y[:, None].expand(*logits.shape[:-1], 1)
    return logits.gather(-1, true)[..., 0] - logits.scatter(-1, true, -np.inf).amax(-1)


def two_columns(logits: Tensor) -> Tensor:
    """Turn one logit z, as (n,) or (n, 1), into (0, z)."""
    logits = logits[:, None] if logits.ndim == 1 else logits
    return logits if logits.shape[1] > 1 else torch.cat([0 * logits, logits], 1)  # a trace can read this 0


class Logits:
    """Calls a function that gives logits.

    With `checked`, values that are not finite raise. Training turns that off: it reports divergence
    itself, and a check would make the processor wait for the GPU.
    """

    def __init__(self, model: Callable[[Tensor], Tensor], *, checked: bool = True) -> None:
        self.model, self.checked = model, checked

    def __call__(self, x: Tensor) -> Tensor:
        logits = self.model(x)
        if self.checked and not _all_finite(logits):
            raise NonFiniteScores(BAD_LOGITS)
        return two_columns(logits)


def largest_of(x: Tensor) -> float:
    """The greatest magnitude among the points `x` (n, ...), or an error if they are no such points."""
    if x.ndim < 2:
        raise ValueError(f"x must be (n, ...) with a row for each point, not {tuple(x.shape)}")
    low, high = map(Tensor.item, x.aminmax()) if x.numel() else (0.0, 0.0)
    if not (math.isfinite(low) and math.isfinite(high)):
        raise ValueError("x holds NaN or infinite values")
    return max(-low, high)


def _all_finite(values: Tensor) -> bool:
    """Whether all values are finite. A sum is much quicker than `isfinite`, but may overflow."""
    values = values.detach()
    return math.isfinite(values.sum()) or bool(values.isfinite().all())


def set_mode(model: nn.Module, training: bool) -> None:
    try:
        model.train() if training else model.eval()
    except NotImplementedError:  # an export's mode is part of its graph
        model.training = training
        for layer in model.children():
            set_mode(layer, training)


@contextmanager
def evaluation_mode(model: nn.Module) -> Iterator[None]:
    """Put a model in evaluation mode, and give each layer its own mode back afterwards."""
    modes = [(layer, layer.training) for layer in model.modules()]
    try:
        if any(training for _, training in modes):
            set_mode(model, False)
        yield
    finally:
        for layer, training in modes:  # parents come first, since they set their children too
            if layer.training != training:
                set_mode(layer, training)
                layer.training = training


class Wrapper(nn.Module):
    """A layer around `model`, whose mode still changes by its own methods."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model, self.training = model, model.training

    def train(self, mode: bool = True) -> Self:
        self.training = mode
        set_mode(self.model, mode)
        return self


class SavedTensors:
    """A copy of the model's parameters and buffers."""

    def __init__(self, model: nn.Module) -> None:
        self.saved = [
            (layer, name, tensor, tensor.detach().clone())
            for layer in model.modules()
            for name, tensor in (*layer.named_parameters(recurse=False), *layer.named_buffers(recurse=False))
            if not nn.parameter.is_lazy(tensor) and tensor.layout is torch.strided
        ]

    def restore(self) -> bool:
        """Put the saved values back, and return whether any had changed."""
        changed = False
        for layer, name, tensor, copy in self.saved:
            if getattr(layer, name) is not tensor:
                setattr(layer, name, tensor)
                changed = True
            if not tensor.equal(copy):
                with torch.inference_mode(tensor.is_inference()):
                    tensor.data.copy_(copy)  # unseen by autograd, which may be about to go back through it
                changed = True
        return changed


Kind = Literal["logits", "log_probabilities", "probabilities"]
Place = tuple[Any, ...]  # the keys that lead to a tensor

_VAGUE_NAMES = "scores", "out", "output"
_USUAL_NAMES = "logits", "logit", "log_probs", "log_probabilities", "probs", "probabilities", *_VAGUE_NAMES
_FAR_SCALES = (0.1, 1.0, 10.0, 1000.0)
_FAR = 8.0  # a logit beyond it has lost digits in a probability


class Returning(Wrapper):
    """Wrap a torch module to say what its `forward` returns, and that the highest score is its label.

    The wrapper is a torch module that shares the weights of `model`, and returns logits (n, classes).

    Args:
        kind: What the scores are: "logits", "probabilities" or "log_probabilities".
        key: The index or name of the scores, if the model returns several things.
    """

    def __init__(self, model: nn.Module, kind: Kind, key: int | str | None = None) -> None:
        super().__init__(model)
        if kind not in get_args(Kind):
            raise UserError(f"kind must be one of {', '.join(map(repr, get_args(Kind)))}, not {kind!r}")
        self.kind, self.key = kind, key
        for stated in ("classes_", "feature_names_in_", "channels_"):
            if hasattr(model, stated):
                setattr(self, stated, getattr(model, stated))

    def forward(self, x: Tensor) -> Tensor:
        scores = self.scores(x)
        return as_logits(scores if self.kind == "logits" else scores.to(at_least_float32(scores.dtype)), self.kind)

    def scores(self, x: Tensor) -> Tensor:
        output = self.model(x)
        if self.key is not None:
            output = at_place(output, (self.key,))
        return as_rows(at_place(output, place_of(output, x)), x.shape[0])

    def as_ranking(self, x: Tensor) -> nn.Module:
        """A module with the same labels for rows like `x`. It takes no logarithm, which a solver could not read."""
        return Returning(self.model, "logits", self.key) if self.scores(x.clone()).shape[1] > 1 else self


class Part(Wrapper):
    """The scores (n, columns) at one `place` in what `model` returns."""

    def __init__(self, model: nn.Module, place: Place) -> None:
        super().__init__(model)
        self.place = place

    def forward(self, x: Tensor) -> Tensor:
        return at_place(self.model(x), self.place).reshape(x.shape[0], -1)


def at_least_float32(dtype: torch.dtype) -> torch.dtype:
    return dtype if dtype == torch.float64 else torch.float32


class Origins(TorchFunctionMode):
    """Watches a forward pass for the parameters that went into each tensor."""

    def __init__(self) -> None:
        super().__init__()
        self._known: WeakIdKeyDictionary = WeakIdKeyDictionary()
        self.ranked: WeakIdKeyDictionary = WeakIdKeyDictionary()  # for each argmax over a last axis, its scores

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        sources = frozenset[int]().union(*(self.of(tensor) for _, tensor in _tensors((args, kwargs or {}), ())))
        for _, tensor in _tensors([args[0] if getattr(func, "__name__", "") == "__setitem__" else result], ()):
            self._known[tensor] = sources
        axis = args[1] if len(args) > 1 else (kwargs or {}).get("dim")
        if getattr(func, "__name__", "") == "argmax" and axis in (1, -1):
            self.ranked[result] = args[0]
        return result

    def of(self, tensor: Tensor) -> frozenset[int]:
        return frozenset([id(tensor)]) if isinstance(tensor, nn.Parameter) else self._known.get(tensor, frozenset())


def place_of(output: Any, x: Tensor, origins: Origins | None = None) -> Place:
    """Where the scores of the rows `x` are: under a usual name, or alone, or first and before features.

    Features give themselves away by the further layers that follow them, which `origins` has seen.
    """
    if isinstance(output, Tensor):
        return ()
    widths = {
        place: tensor.shape[1:].numel()
        for place, tensor in _tensors(output, ())
        if tensor.is_floating_point() and tensor is not x and _fits(tensor, x.shape[0])
    }
    if not widths:
        raise UserError(f"the model must return scores (n, classes), and its {type(output).__name__} holds none")
    named = [place for name in _USUAL_NAMES for place in sorted(widths, key=len) if place[-1] == name]
    chosen = next(iter(named or widths))
    if len(widths) == 1 or (named and chosen[-1] not in _VAGUE_NAMES):
        return chosen
    behind = {place: origins.of(at_place(output, place)) if origins else frozenset() for place in widths}
    is_last = not any(behind[chosen] < each for each in behind.values())
    is_first = isinstance(chosen[0], int) and all(
        width > widths[chosen] and behind[place] < behind[chosen] for place, width in widths.items() if place != chosen
    )
    if is_last and (named or is_first):
        return chosen
    found = ", ".join(f"{place[0]!r} (width {width})" for place, width in widths.items())
    likeliest = min(widths, key=lambda place: (-len(behind[place]), widths[place]))
    raise UserError(
        f"the model returns several things that could be its scores: {found}. "
        f'Say which, as in codim.Returning(model, "logits", key={likeliest[0]!r}).'
    )


def holds_other_labels(output: Any, scores: Tensor, x: Tensor, origins: Origins) -> bool:
    """Whether the `output` for the rows `x` has labels that are not known to be the argmax of its `scores`."""
    return any(
        place and tensor.ndim and len(tensor) == tensor.numel() == len(x) and origins.ranked.get(tensor) is not scores
        for place, tensor in _tensors(output, ())
        if not tensor.is_floating_point() or "label" in str(place).lower()
    )


def at_place(output: Any, place: Place) -> Any:
    for key in place:
        output = output[key] if isinstance(output, Mapping) or isinstance(key, int) else getattr(output, key)
    return output


def as_rows(scores: Any, count: int) -> Tensor:
    """Scores (count, columns), whatever axes of length 1 they had or had lost."""
    if not (isinstance(scores, Tensor) and _fits(scores, count)):
        found = tuple(scores.shape) if isinstance(scores, Tensor) else type(scores).__name__
        raise UserError(f"the model must return logits of shape ({count}, classes), not {found}")
    return scores.reshape(count, -1)


class Evidence(NamedTuple):
    """What a model's operators show about its last steps."""

    is_squashed: bool = False  # its scores come straight from a softmax or a sigmoid
    took_logarithm: bool = False


class ScoreKind(NamedTuple):
    kind: Kind
    is_squashed: bool = False
    is_sure: bool = True  # if not, one column could be of this kind or a logit, and the user has to say which


def score_kind(
    scores: Tensor,
    farther: Callable[[], Tensor],
    watch: Callable[[Kind], Evidence] = lambda _: Evidence(),
    slack: float = 1e-5,
) -> ScoreKind:
    """Decide what any model's `scores` (n, columns) are. `farther` gives more of them, as `far_scores` does.

    Its operators decide if they show a last softmax or sigmoid. Otherwise the range does: probabilities stay within
    theirs however far the points go, and logits do not.
    """
    single, logits = scores.shape[1] == 1, ScoreKind("logits")
    kind: Kind = "probabilities" if can_be("probabilities", scores, slack) else "log_probabilities"
    if scores.isnan().any() or not can_be(kind, scores, slack):  # NaN is refused wherever it is used
        return logits
    sums = (scores if kind == "probabilities" else scores.exp()).sum(1)
    sums_to_one = sums.allclose(torch.ones_like(sums), 0, 10 * slack)
    if not (single or sums_to_one or kind == "probabilities"):
        return logits
    evidence = watch(kind)
    is_squashed = evidence.is_squashed and (single or sums_to_one)
    if is_squashed or (sums_to_one and not single and kind == "log_probabilities"):
        return ScoreKind(kind, is_squashed)
    scores = farther()
    if not (can_be(kind, scores, slack) and scores.any()):
        return logits
    chances = scores if kind == "probabilities" else scores.exp()
    near = 0.1 if kind == "probabilities" else 1e-3  # a logit may peak just below 0
    if (sums_to_one and not single) or (chances.min() < 0.1 and (chances > 1 - near).sum() > 1):
        return ScoreKind(kind)
    if not single or (kind == "log_probabilities" and not evidence.took_logarithm):
        return logits
    return ScoreKind(kind, is_sure=False)


def can_be(kind: Kind, scores: Tensor, slack: float) -> bool:
    if kind == "probabilities":
        return not ((scores < -slack) | (scores > 1 + slack)).any()
    return kind == "logits" or not (scores > slack).any()


def far_scores(ask: Callable[[Tensor], Tensor], rows: Tensor, movable: Tensor | float = 1.0) -> Tensor:
    """The finite answers of `ask` at `rows`, around them and far away, wherever the model takes such points."""
    noise = torch.randn(rows.shape, generator=torch.Generator().manual_seed(0)).to(rows)
    sizes, found = rows.abs().amax(0), [ask(rows)]
    noise *= movable * sizes.where(sizes > 0, 1.0)
    for scale in _FAR_SCALES:
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            found.append(ask(torch.cat([rows + scale * noise, rows - scale * noise])))
    scores = torch.cat(found)
    return scores[~(scores.isnan() | scores.isposinf()).any(1)]


def as_logits(scores: Tensor, kind: Kind) -> Tensor:
    """Finite logits (n, classes) whose highest is at the model's own label. One column is the score of class 1."""
    if kind == "logits":
        return two_columns(scores)
    least = torch.finfo(scores.dtype).tiny
    if kind == "log_probabilities" and scores.shape[1] > 1:
        return scores.where(scores != -math.inf, -1e4)
    if kind == "log_probabilities":
        return torch.cat([(-scores.expm1()).clamp_min(least).log(), scores.where(scores != -math.inf, -1e4)], 1)
    chances = (scores if scores.shape[1] > 1 else torch.cat([1 - scores, scores], 1)).clamp_min(least)
    return (chances / chances.detach().amax(1, keepdim=True)).log()  # near 1, a logarithm merges no two values


def logits_of(scores: Any, kind: Kind) -> NDArray:
    """Put an array of `scores` of this `kind` on a logit's scale, as (n, classes)."""
    return as_logits(torch.from_numpy(np.array(scores, float, order="C").reshape(len(scores), -1)), kind).numpy()


class SoftmaxSpy(TorchFunctionMode):
    """Watches a forward pass for the logits that went into its last sigmoid or softmax."""

    def __init__(self) -> None:
        super().__init__()
        self.last: Tensor | None = None
        self.took_logarithm = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "").partition(".")[0]
        if args and name in ("sigmoid", "special_expit", "log_sigmoid", "softmax", "log_softmax"):
            self.last = args[0]
        self.took_logarithm |= name.startswith(("log", "softplus", "numpy")) and not name.startswith("logical")
        return func(*args, **kwargs or {})

    def input_logits(self, logits: Tensor, precision: float) -> Tensor | None:
        """The logits seen, if they give the same probabilities as `logits` (n, classes)."""
        if self.last is None or not _fits(self.last, len(logits)):
            return None
        inner = two_columns(self.last.reshape(len(logits), -1).to(logits))
        same = inner.shape == logits.shape and (inner.softmax(1) - logits.softmax(1)).abs().max() <= precision
        return inner if same else None

    def restore_precision(self, logits: Tensor, precision: float) -> Tensor:
        """Give `logits` back the digits and the gradient that a confident model's probabilities lose."""
        if (inner := self.input_logits(logits, precision)) is None:
            return logits
        own, exact = (each.detach() - each.detach().amax(1, keepdim=True) for each in (logits, inner))
        return own.where(exact > -_FAR, exact) + (inner - inner.detach())


def _fits(tensor: Tensor, count: int) -> bool:
    sizes = list(tensor.shape)
    if sizes and sizes[0] == count:
        return sum(size != 1 for size in sizes[1:]) <= 1 and tensor.numel() > 0
    return count == 1 and len(sizes) <= 1


def _tensors(output: Any, place: Place) -> Iterator[tuple[Place, Tensor]]:
    if isinstance(output, Tensor):
        yield place, output
        return
    parts: Any = ()
    if isinstance(output, Mapping):
        parts = output.items()
    elif hasattr(output, "_asdict"):
        parts = output._asdict().items()
    elif isinstance(output, tuple | list):
        parts = enumerate(output)
    elif hasattr(output, "__dict__"):
        parts = vars(output).items()
    for key, part in parts:
        if isinstance(part, Tensor | Mapping | tuple | list):
            yield from _tensors(part, (*place, key))
