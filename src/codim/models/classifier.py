"""The one door for a model. Any classifier gives labels, and a `Network` scores and gradients too."""

import copy
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.utils import fuse_linear_bn_eval

from codim.errors import UserError
from codim.geometry.threat import Threat
from codim.models.outputs import (
    Logits,
    Part,
    Returning,
    Wrapper,
    as_rows,
    as_tensor,
    at_least_float32,
    batch_size,
    evaluation_mode,
    largest_of,
)
from codim.models.probe import TorchProbe
from codim.models.structure import Affine, Structure, is_altered, structure_of
from codim.points import as_array, as_labels, is_table, places_of
from codim.runtime import is_true_float32, true_float32


class Classifier:
    """An object with `predict`, or a function from an array of points to their labels."""

    classes: NDArray | None = None  # its own labels, in the order of its scores, if they are not 0, 1, 2…
    has_scores = False
    has_gradients = False
    has_rounded_rows = False  # its points are the float32 neighbours of the rows that the user has, as in a study

    def __init__(self, model: Any) -> None:
        self.model = model
        self._structures: dict[tuple[int, ...], Structure] = {}

    def structure(self, x: Any, *, with_weights: bool = False) -> Structure:
        """Say what the model is made of, for points like `x` (n, ...).

        Solvers ask `with_weights`, which reads all that they need for these very points, and may take a trace.
        """
        if (shape := tuple(x.shape)[1:]) not in self._structures:
            self._structures[shape] = structure_of(self.model, shape)
        return self._structures[shape]

    def restrict(self, threat: Threat, x: Any) -> Threat:
        """Narrow `threat` to the changes that are inputs of the model."""
        return threat

    def describe(self, features: NDArray[np.bool_]) -> str:
        """Name the marked `features` (d,) in a message."""
        return f"the features {np.flatnonzero(features).tolist()}"

    def points(self, x: Any) -> Tensor:
        """Convert `x` to at least float32, on the model's device. It may share memory with `x`."""
        points = as_tensor(x)
        return points.to(at_least_float32(points.dtype))

    def checked(self, x: Any, y: Any) -> tuple[Tensor, Tensor]:
        """The points, and their labels as indices into `classes`, or an error that says what is wrong with them."""
        largest_of(x := self.points(x))
        return x, self.labels_of(x, y)

    def labels_of(self, x: Tensor, y: Any) -> Tensor:
        """The labels of the points `x`, as indices into `classes`."""
        is_ready = isinstance(y, Tensor) and (y.dtype, y.shape, y.device) == (torch.int64, (x.shape[0],), x.device)
        if is_ready and self.classes is None and not y.is_inference():
            return y.contiguous()
        return torch.from_numpy(self.indices(y, len(x))).to(x.device)

    def own_labels(self, x: NDArray, y: Any, *, probe: bool = True) -> NDArray:
        """Check the points, and write `y` (n,) as the model would. Another label would pass for an error.

        To `probe` for the model's number of classes costs queries.
        """
        if x.ndim < 2:
            raise ValueError(f"x must be (n, ...) with a row for each point, not {x.shape}")
        if x.dtype.kind == "f" and x.size and not np.isfinite([x.min(), x.max()]).all():
            row = np.isfinite(x).reshape(len(x), -1).all(1).argmin()
            raise ValueError(f"row {row} of x holds NaN or infinite values")
        if self.classes is not None:
            return self.classes[self.indices(y, len(x))]
        return self.indices(y, len(x)) if self.has_gradients else as_labels(y, "y", len(x))

    def indices(self, y: Any, count: int) -> NDArray[np.int64]:
        """The places (count,) among its classes of the labels `y`, which may be a column or one-hot."""
        labels = as_labels(y := as_array(y), "y", count)
        if self.classes is not None and y.size == count:
            places = {label: place for place, label in enumerate(self.classes.tolist())}
            if unknown := [label for label in labels.tolist() if label not in places]:
                raise UserError(f"label {unknown[0]!r} is not among the model's classes, {list(places)}")
            return np.array([places[label] for label in labels.tolist()], np.int64)
        for label in () if labels.dtype.kind in "biu" else labels.tolist():
            if not isinstance(label, int | float) or label % 1:
                raise ValueError(f"label {label!r} is not a whole number: give each class's place in the scores")
        return labels.astype(np.int64)

    def scores(self, x: Any) -> Tensor:
        """Scores (n, classes) on a logit's scale, on the CPU, if it `has_scores`. The highest gives its label."""
        raise TypeError(f"a {type(self.model).__name__} gives labels only")

    def predict(self, x: Any) -> NDArray:
        labels = np.asarray(getattr(self.model, "predict", self.model)(as_array(x) if isinstance(x, Tensor) else x))
        if labels.shape != (len(x),):
            raise ValueError(f"the classifier must return one label a point, not an array of {labels.shape}")
        return labels

    def steady_labels(self, x: Any) -> NDArray:
        """Predict labels, but refuse a model that answers at random."""
        if ((labels := self.predict(x)) != self.predict(x)).any():
            raise UserError("the model's label for a row changes from call to call, so it has no one label to attack.")
        return labels

    def misclassifies(self, x: NDArray, y: NDArray) -> NDArray[np.bool_]:
        """Marks the points (n,) that it gets wrong however a user checks them: together, and each alone, twice."""
        if not len(x):
            return np.empty(0, bool)
        alone = np.concatenate([self.steady_labels(x[row : row + 1]) for row in range(len(x))])
        return (alone != y) & (self.predict(x) != y)


class Network(Classifier):
    """A torch module. It is left as it was found."""

    has_scores = True
    has_gradients = True

    def __init__(self, model: nn.Module) -> None:
        super().__init__(model)
        self._probes: dict[tuple[int, ...], Callable[[Tensor], Tensor]] = {}
        self._evaluating = False

    def structure(self, x: Any, *, with_weights: bool = False) -> Structure:
        listed = super().structure(x)
        if not with_weights:
            return listed
        if listed.kind in ("linear", "shallow"):
            return replace(listed, affine=[Affine.of_linear(layer.linear) for layer in listed.dense])
        is_deep = sum(layer.activation is not None for layer in listed.dense) > 1
        if is_deep or (layers := self._traced_layers(x)) is None:
            return replace(listed, kind="layers" if listed.dense else "opaque", reason="it has other layers")
        return Structure("linear" if len(layers) == 1 else "shallow", affine=layers)

    def _traced_layers(self, x: Any) -> list[Affine] | None:
        from codim.models.tracing import traced_layers  # torch.export takes seconds to import

        with self.evaluating():
            model, probe = self.model, self.probe_for(points := self.points(x[:8]))
            if isinstance(probe, TorchProbe):
                if probe.kind != "logits" and not probe.squashes:  # a trace would take its output for a logit
                    return None
                model, points = Part(model, probe.place or ()), points.to(probe.dtype)
            if type(self.model) is Returning and not is_altered(self.model):
                model = self.model.as_ranking(points)
            return traced_layers(model, points)

    def hides_gradient(self, x: Tensor, scores: Tensor) -> bool:
        """Whether the model's probabilities round to 0 or 1 in some of the `scores` of points like `x`."""
        with self.evaluating():
            probe = self.probe_for(x)
        return isinstance(probe, TorchProbe) and probe.hides_gradient(scores)

    def weight(self, x: Tensor) -> Tensor | None:
        """One of the model's weights, which shows its precision and device."""
        if dense := self.structure(x).dense:
            return dense[0].linear.weight
        tensors = chain(self.model.parameters(), self.model.buffers())
        return next((tensor for tensor in tensors if tensor.is_floating_point()), None)

    def points(self, x: Any) -> Tensor:
        if (weight := self.weight(x := as_tensor(x))) is None:
            return super().points(x)
        dtype = at_least_float32(weight.dtype)
        return x if (x.dtype, x.device) == (dtype, weight.device) else x.to(weight.device, dtype)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Turn on evaluation mode, true float32 and autograd, whatever the caller's context, and put all back after."""
        if self._evaluating:
            yield
            return
        self._evaluating = True
        try:
            cuda = torch.cuda.is_initialized()
            with (
                torch.inference_mode(False),
                torch.enable_grad(),
                evaluation_mode(self.model),
                true_float32(cuda),
                _without_autocast(),
            ):
                yield
        finally:
            self._evaluating = False

    def differentiable(self, *, checked: bool = True) -> Logits:
        """The logits of one batch, for use while `evaluating`. They may have no gradient, even if the points ask."""
        return Logits(lambda x: self.probe_for(x)(x), checked=checked)

    def probe_for(self, x: Tensor) -> Callable[[Tensor], Tensor]:
        """The function that calls the model on points like `x`, for use while `evaluating`. It is tried once."""
        if (shape := tuple(x.shape[1:])) not in self._probes:
            self._probes[shape] = self.new_probe(x)
        return self._probes[shape]

    def new_probe(self, x: Tensor, *, training: bool = False, repeatable: bool = True) -> Callable[[Tensor], Tensor]:
        """Make a `TorchProbe`, or for a plain network, which needs no trial, a function that does the same."""
        model, structure, weight = self.model, self.structure(x), self.weight(x)
        if not structure.plain or weight is None or weight.dtype.itemsize < 4 or weight.is_inference():
            return TorchProbe(model, x, training=training, repeatable=repeatable, logits=structure.plain)
        dtype, copied = weight.dtype, bool(structure.front) or not structure.dense  # a layer may work in place

        def read(points: Tensor) -> Tensor:
            if points.dtype == dtype and not copied:
                return model(points)
            return as_rows(model(points.to(dtype, copy=True)), len(points)).to(points.dtype)

        return read

    def scores(self, x: Any) -> Tensor:
        """The logits (n, classes) of at least one point, on the CPU. The model itself gives them, never an engine."""
        points = self.points(x)
        # A small network spends more time on a change of context than on its layers.
        ready = self.structure(points).modeless and points.is_cpu and is_true_float32(cuda=False)
        ready = ready and not torch.is_autocast_enabled("cpu")
        with nullcontext() if ready else self.evaluating(), torch.no_grad():
            logits, size = Logits(self.probe_for(points)), batch_size(points)
            return (logits(points) if len(points) <= size else torch.cat([*map(logits, points.split(size))])).cpu()

    def predict(self, x: Any) -> NDArray:
        return self.scores(x).argmax(1).numpy() if len(x) else np.empty(0, np.int64)


def are_wrong(answers: NDArray, labels: NDArray) -> NDArray[np.bool_]:
    """Mark the `answers` that differ from the `labels`. Text never equals a number, so that is refused."""
    if isinstance(answer := answers.item(0), str) != isinstance(label := labels.item(0), str):
        raise UserError(f"y holds labels such as {label!r}, and the model gives labels such as {answer!r}")
    return answers != labels


@contextmanager
def _without_autocast() -> Iterator[None]:
    with ExitStack() as stack:
        for device in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            stack.enter_context(torch.autocast(device, enabled=False))
        yield


class _ByName(Wrapper):
    """Gives `model` its own columns of a table, which are at these `places`."""

    def __init__(self, model: nn.Module, places: list[int]) -> None:
        super().__init__(model)
        self.places = torch.tensor(places)

    def forward(self, x: Tensor) -> Any:
        return self.model(x.index_select(1, self.places.to(x.device)))


def as_network(model: Any, x: Any = None) -> Network:
    """Wrap a torch module. One with `feature_names_in_` then takes rows with the columns of a DataFrame `x`."""
    if not isinstance(model, nn.Module | Network):
        own = model.model if isinstance(model, Classifier) else model
        raise TypeError(f"this needs the gradients of a torch module, and a {type(own).__name__} has none")
    network = model if isinstance(model, Network) else Network(model)
    if not is_table(x) or (names := getattr(network.model, "feature_names_in_", None)) is None:
        return network
    places = places_of(names, x.columns)
    return network if places == list(range(x.shape[1])) else Network(_ByName(network.model, places))


def fuse_batch_norm(network: Network) -> Network:
    """A frozen copy in evaluation mode, with each batch norm merged into the linear layer before it."""
    with network.evaluating():
        frozen = copy.deepcopy(network.model)
    if type(frozen) is nn.Sequential:
        layers: list[nn.Module] = []
        for layer in frozen:
            follows_linear = bool(layers) and type(layers[-1]) is nn.Linear
            if follows_linear and type(layer) is nn.BatchNorm1d and layer.affine and layer.track_running_stats:
                layers[-1] = fuse_linear_bn_eval(layers[-1], layer)  # type: ignore[type-var]
            else:
                # A linear layer's output is not needed again, so ReLU may overwrite it.
                layers.append(nn.ReLU(inplace=True) if follows_linear and type(layer) is nn.ReLU else layer)
        frozen = nn.Sequential(*layers).eval()
    return Network(frozen.requires_grad_(False))
