"""Give an ONNX network gradients, by converting it to torch and checking the result against ONNX Runtime."""

import logging
import warnings
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from codim.geometry.points import as_array
from codim.models.extras import explain_failures, summary_of
from codim.models.onnx_model import OnnxModel

logger = logging.getLogger(__name__)

_TOLERANCE = 1e-4  # of the largest output
_FREE_SIZE = 64  # of a made-up input's axis that the graph leaves open
_CHECKED_ROWS, _CHECKED_VALUES = 64, 2**18


class NotConvertedError(Exception):
    """An ONNX graph could not be converted to torch. The message says why."""


class OnnxNetwork(nn.Module):
    """The scores of `original`, computed by torch. Without autograd, `original` decides the close calls itself."""

    def __init__(self, original: OnnxModel, graph: nn.Module, dtype: torch.dtype) -> None:
        super().__init__()
        self.original, self.graph, self.dtype = original, graph, dtype

    def forward(self, x: Tensor) -> Tensor:
        with nullcontext() if x.is_cpu else x.device:  # the converted operators make their shapes on the default device
            scores = self.graph(x.to(self.dtype))
        scores = scores if scores.ndim == 2 else scores.reshape(len(x), -1)
        if not torch.is_grad_enabled() and (close := _are_close(scores)).any():
            theirs = torch.from_numpy(self.original.output(self.original.scores, as_array(x[close])))
            scores = scores.index_put((close,), theirs.to(scores))
        return scores


class _FixedBatch(nn.Module):
    """Gives any batch to a `graph` that takes exactly `rows` rows, by filling the last part with repeats."""

    def __init__(self, graph: nn.Module, rows: int) -> None:
        super().__init__()
        self.graph, self.rows = graph, rows

    def forward(self, x: Tensor) -> Tensor:
        filled = torch.cat([x, x[-1:].expand(-len(x) % self.rows, *x.shape[1:])])
        return torch.cat([self.graph(batch).reshape(self.rows, -1) for batch in filled.split(self.rows)])[: len(x)]


def _are_close(scores: Tensor) -> Tensor:
    """The rows whose label the two programs' rounding could decide. One column may be a logit or a probability."""
    if scores.shape[1] == 1:
        return torch.minimum(scores.abs(), (scores - 0.5).abs())[:, 0] < 10 * _TOLERANCE
    first, second = scores.topk(2).values.T
    return first - second < 10 * _TOLERANCE * (1 + scores.abs().amax(1))


def from_onnx(path: Path | str, x: Any = None) -> OnnxNetwork | OnnxModel:
    """Load the classifier in an ONNX file, as a torch module if possible, so that attacks can use its gradients.

    The conversion must give ONNX Runtime's outputs on the points `x` (n, ...), or without them on random points. If it
    does not, or the file's labels are not 0, 1, 2…, the result is an object with `predict` that runs in ONNX Runtime.
    """
    with explain_failures(f"loading {path} raised"):
        model = OnnxModel(path)
        classes = getattr(model, "classes_", np.empty(0)).tolist()
        try:
            return convert_to_torch(model, x) if classes == list(range(len(classes))) else model
        except NotConvertedError as reason:
            logger.info("%s runs in ONNX Runtime, without gradients: %s", path, reason)
            return model


def convert_to_torch(model: OnnxModel, x: Any = None) -> OnnxNetwork:
    """Convert `model` to a network with its scores on `x` (n, ...), the highest at its label's place in `classes_`."""
    import onnx
    import onnx2fx

    (name, (kind, shape)), *more = model.inputs.items()
    if more or kind.kind != "f":
        raise NotConvertedError("its input is not one array of floats")
    if not (model.scores and model.labels_follow_scores):
        raise NotConvertedError("it is not a network whose highest score gives its label")
    if model.is_quantised:
        raise NotConvertedError("it is quantised")
    try:
        points = _checked_points(x, [size or _FREE_SIZE for size in shape[1:]]).astype(kind)
        scores = model.output(model.scores, points)
        scoring = onnx.utils.Extractor(onnx.load_from_string(model.content)).extract_model([name], [model.scores])
        with warnings.catch_warnings(action="ignore"), torch.inference_mode(False):
            graphs = [onnx2fx.convert(scoring)]
            if _free_batch(scoring.graph, model.rows):
                graphs.insert(0, onnx2fx.convert(scoring))
    except Exception as error:  # the converter lacks some operators, and may raise anything
        raise NotConvertedError(f"the conversion to torch failed ({summary_of(error)})") from error
    classes = getattr(model, "classes_", np.arange(scores.shape[1]))
    if model.labels and (len(classes) < 2 or (model.predict(points) != classes[scores.argmax(1)]).any()):
        raise NotConvertedError("its highest score does not give its label")
    # A graph that declares a batch size seldom needs it, and is faster without.
    for candidate in [*graphs, _FixedBatch(graphs[-1], model.rows)] if model.rows else graphs:
        network = OnnxNetwork(model, candidate, torch.from_numpy(points).dtype).eval()
        if all(_gives(network, points[:count], scores[:count]) for count in (len(points), 1)):
            return network
    raise NotConvertedError("its conversion to torch does not give the same outputs")


def _free_batch(graph: Any, rows: int | None) -> bool:
    """Replace an exporter's Reshape to fixed sizes with Flatten, which takes any batch and which solvers read."""
    import onnx

    constants = {each.name: each for each in graph.initializer}
    constants |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
    changed = False
    for node in graph.node:
        target = constants.get(node.input[-1]) if node.op_type == "Reshape" else None
        if target and list(target.dims) == [2] and onnx.numpy_helper.to_array(target)[0] in (-1, 0, rows):
            node.CopyFrom(onnx.helper.make_node("Flatten", node.input[:1], list(node.output)))
            changed = True
    return changed


def _checked_points(x: Any, shape: list[int]) -> NDArray:
    count = int(np.clip(_CHECKED_VALUES // np.prod(shape if x is None else x.shape[1:]), 3, _CHECKED_ROWS))
    if x is not None:
        return as_array(x)[np.linspace(0, len(x) - 1, count).astype(int)]
    noise = np.random.default_rng(0).normal(size=(count, *shape))
    return (noise.T * np.geomspace(0.1, 10, count)).T


def _gives(network: OnnxNetwork, points: NDArray, scores: NDArray) -> bool:
    try:
        with torch.inference_mode(False), torch.enable_grad():
            ours = network(torch.tensor(points, requires_grad=True))
            ours.sum().backward()
    except Exception:  # a converted operator may raise anything
        return False
    allowed = _TOLERANCE * np.maximum(np.abs(scores).max(1, keepdims=True), np.median(np.abs(scores)))
    return ours.shape == scores.shape and bool((np.abs(ours.detach().numpy() - scores) <= allowed + 1e-6).all())
