"""Run an ONNX classifier in ONNX Runtime, and convert it to torch for gradients where that gives the same outputs."""

import logging
import re
import warnings
from contextlib import nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from codim.errors import UserError, explain_failures, summary_of
from codim.models.external.inputs import is_a
from codim.models.outputs import Evidence, Kind, far_scores, logits_of, score_kind
from codim.points import as_array

_FLOATS = ("tensor(float)", "tensor(double)", "tensor(float16)")
_CLASS_LISTS = ("classlabels_strings", "classlabels_int64s", "classlabels_ints")
_RESHAPING = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze")
_DECIDING = ("ArgMax", "ArgMin", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Round", "LabelEncoder")
_SCORING = ("Gemm", "MatMul", "Add", "Sigmoid", "Softmax", "LogSoftmax")
_PROBED_ROWS = 8
_LARGEST_BYTES = 2**31 - 2**20  # protobuf's limit


class OnnxModel:
    """An ONNX graph that takes any number of rows: an array, or a table if it has an input for each column.

    `inputs` has each input's type and shape, with None for a free size. `labels` and `scores` name its outputs.
    With `labels_follow_scores`, its operators show that a label is the place of the highest score in `classes_`.
    """

    def __init__(self, path: Path | str) -> None:
        import onnx

        model = onnx.load(path, "protobuf")  # with the weights that lie in files beside it
        if sum(len(weight.raw_data) for weight in model.graph.initializer) > _LARGEST_BYTES:
            raise UserError(f"{path} has more weights than the limit for ONNX, 2 GB.")
        classes = _classes_in(model.graph)
        _unzip(model.graph)
        declared = [each.name for each in model.graph.output if _depends_on_input(model.graph, each.name)]
        ranked = _expose_ranked(model.graph)
        self.content: bytes = model.SerializeToString()
        self.operators = {node.op_type for node in model.graph.node}
        kinds = {each.name: each.type.tensor_type.elem_type for each in model.graph.input}
        self.inputs = {
            each.name: (
                onnx.helper.tensor_dtype_to_np_dtype(kinds[each.name]),
                [size if isinstance(size, int) else None for size in each.shape],
            )
            for each in self._session.get_inputs()
        }
        outputs = [each for each in self._session.get_outputs() if each.name in declared]
        labels = [each.name for each in outputs if _holds_labels(model.graph, each)]
        scores = [each.name for each in outputs if each.type in _FLOATS and each.name not in labels]
        named = [name for name in scores if re.search("logit|prob|score", name, re.IGNORECASE)]
        if len(labels) > 1:
            labels = ["label"] if "label" in labels else [name for name in labels if "label" in name.lower()] or labels
        if len(labels) > 1:
            raise UserError(
                f"{path} has several outputs that could be its labels: {', '.join(map(repr, labels))}. "
                'Export it with only one of them, or give that one the name "label".'
            )
        self.scores, self.labels = next(iter(named + scores), None), next(iter(labels), None)
        self.labels_follow_scores = self.labels is None or self.labels in ranked
        if self.labels in ranked:
            self.scores, classes = ranked[self.labels]
        if not labels and len(rivals := named or scores) > 1:
            self.scores = "logits" if "logits" in rivals else rivals[0]
            first, *others = (_weights_behind(model.graph, name) for name in rivals)
            # Features go into the scores, and so have fewer weights behind them. Probabilities have as many as logits.
            if self.scores != "logits" and not all(other < first or (named and other == first) for other in others):
                raise UserError(
                    f"{path} has several outputs that could be its scores: {', '.join(map(repr, rivals))}. "
                    'Export it with only the scores, or give them the name "logits".'
                )
        for other in (each for each in outputs if not labels and each.name != self.scores):
            source = _source_of(model.graph, other.name, _RESHAPING)
            if set(other.shape[1:]) <= {1} and (source is None or source.op_type not in _SCORING):
                raise UserError(
                    f"{path} has the output {other.name!r} beside its scores, which could be its labels. If it is, "
                    'give it the name "label". Otherwise export the graph without it.'
                )
        source = _source_of(model.graph, self.scores or "", _RESHAPING)
        self.is_squashed = source is not None and source.op_type in ("Sigmoid", "Softmax")
        if not self.labels and (not self.scores or any(name.endswith("Regressor") for name in self.operators)):
            raise UserError(f"{path} is no classifier: it gives neither labels nor a score for each class.")
        if self.labels and classes is not None:
            self.classes_ = classes

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    @cached_property
    def _session(self) -> Any:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4  # errors are raised
        return onnxruntime.InferenceSession(self.content, options, providers=["CPUExecutionProvider"])

    @property
    def rows(self) -> int | None:
        """The batch size, if the graph fixes it. One that scales each batch by its range gets each row alone."""
        return next((shape[0] for _, shape in self.inputs.values() if shape), None) or (
            1 if self.is_quantised else None
        )

    @property
    def is_quantised(self) -> bool:
        return any(name.startswith("DynamicQuantize") for name in self.operators)

    def predict(self, x: Any) -> NDArray:
        if not self.labels:
            return self.decision_function(x).argmax(1)
        labels = self.output(self.labels, x).reshape(len(x))
        return labels.astype(str) if labels.dtype.hasobject else labels

    def decision_function(self, x: Any) -> NDArray:
        """Scores (n, classes) on a logit's scale."""
        if not self.scores:
            raise NotImplementedError("the graph gives labels only")
        scores = self.output(self.scores, x).astype(float)
        if not np.isfinite(scores).all():
            raise ValueError("the model returned NaN or infinite scores")
        if "_kind" not in vars(self):
            self._kind = self._score_kind(self._feeds(x))
        return logits_of(scores, self._kind)

    def _score_kind(self, feeds: dict[str, NDArray]) -> Kind:
        feeds = {name: values[np.arange(_PROBED_ROWS) % len(values)] for name, values in feeds.items()}
        floats = {name: values for name, values in feeds.items() if values.dtype.kind == "f"}
        flat = [values.reshape(_PROBED_ROWS, -1) for values in floats.values()]

        def ask(rows: Tensor) -> Tensor:
            given = {name: values[np.arange(len(rows)) % _PROBED_ROWS] for name, values in feeds.items()}
            for name, part in zip(floats, rows.split([each.shape[1] for each in flat], 1), strict=True):
                given[name] = part.numpy().astype(given[name].dtype).reshape(given[name].shape)
            return torch.tensor(self._run(self.scores, given), dtype=torch.float64)

        rows = torch.tensor(np.hstack([np.empty((_PROBED_ROWS, 0)), *flat]))
        evidence = Evidence(self.is_squashed, not self.operators.isdisjoint(["Log", "LogSoftmax", "Softplus"]))
        found = score_kind(ask(rows), lambda: far_scores(ask, rows), lambda _: evidence, 1e-4)
        if not (found.is_sure or self.labels):
            raise UserError(
                "the graph gives one column, which could be a logit or a probability. Export it with a final Sigmoid, "
                "with a column for each class, or with an output of labels."
            )
        return found.kind

    def output(self, name: str | None, x: Any) -> NDArray:
        """One of the graph's outputs (n, values)."""
        return self._run(name, self._feeds(x))

    def _run(self, output: str | None, feeds: dict[str, NDArray]) -> NDArray:
        count = len(next(iter(feeds.values())))
        size, results = self.rows or count, []
        for first in range(0, count, size):
            rows = np.arange(first, first + size).clip(max=count - 1) if self.rows else slice(None)
            (result,) = self._session.run([output], {name: values[rows] for name, values in feeds.items()})
            if sum(length > 1 for length in result.shape[1:]) > 1:
                raise ValueError(f"the model must return a score for each class, not an array of {result.shape}")
            results.append(result.reshape(size, -1))
        return np.concatenate(results)[:count]

    def _feeds(self, x: Any) -> dict[str, NDArray]:
        if len(self.inputs) == 1:
            return {name: _cast(np.asarray(x), kind) for name, (kind, _) in self.inputs.items()}
        if is_a(x, "pandas", "DataFrame"):
            known = {_identifier(str(name)): name for name in x.columns}
            if missing := [name for name in self.inputs if name not in x and _identifier(name) not in known]:
                raise UserError(f"the model needs the columns {', '.join(map(repr, missing))}, which the data lacks.")
            columns = [x[name if name in x else known[_identifier(name)]].to_numpy() for name in self.inputs]
        elif len(columns := list(np.asarray(x).reshape(len(x), -1).T)) != len(self.inputs):
            raise UserError(f"the model has {len(self.inputs)} inputs, and the data {len(columns)} features.")
        return {
            name: _cast(column, kind).reshape(-1, *[1] * len(shape[1:]))
            for (name, (kind, shape)), column in zip(self.inputs.items(), columns, strict=True)
        }


def _source_of(graph: Any, name: str, through: tuple[str, ...]) -> Any:
    """The node that makes a value, or None, looking back `through` these operators."""
    makers = {output: node for node in graph.node for output in node.output}
    while (node := makers.get(name)) is not None and node.op_type in through:
        name = node.input[0]
    return node


def _holds_labels(graph: Any, output: Any) -> bool:
    """Whether an output has one value for each row, which is no score. A label may be stored as a float."""
    source = _source_of(graph, output.name, (*_RESHAPING, "Cast"))
    is_decided = source is not None and source.op_type in _DECIDING
    is_single = set(output.shape[1:]) <= {1}
    return is_single and (output.type not in _FLOATS or is_decided or "label" in output.name.lower())


def _expose_ranked(graph: Any) -> dict[str, tuple[str, NDArray | None]]:
    """Find the outputs that are only the place of a row's highest score, or that place's name.

    Return the scores and the names of each. The scores become outputs too.
    """
    import onnx

    constants, ranked = {each.name: each for each in graph.initializer}, {}
    for output in list(graph.output):
        node, classes = _past_lossless_steps(graph, output.name), None
        if node is not None and node.op_type == "ArrayFeatureExtractor" and node.input[0] in constants:
            classes = np.array(onnx.numpy_helper.to_array(constants[node.input[0]]).ravel().tolist())
            node = _past_lossless_steps(graph, node.input[1]) if len(set(classes)) == len(classes) else None
        if node is None or node.op_type != "ArgMax":
            continue
        options = {each.name: each.i for each in node.attribute}
        if options.get("axis") in (1, -1) and not options.get("select_last_index"):
            ranked[output.name] = node.input[0], classes
            if node.input[0] not in (each.name for each in graph.output):
                graph.output.append(onnx.helper.make_empty_tensor_value_info(node.input[0]))
    return ranked


def _past_lossless_steps(graph: Any, name: str) -> Any:
    import onnx

    wide = onnx.TensorProto.INT32, onnx.TensorProto.INT64, onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE
    while (node := _source_of(graph, name, _RESHAPING)) is not None and node.op_type == "Cast":
        if onnx.helper.get_node_attr_value(node, "to") not in wide:
            break
        name = node.input[0]
    return node


def _ancestors(graph: Any, output: str) -> set[str]:
    needed = {output}
    for node in reversed(graph.node):
        needed.update(node.input if needed.intersection(node.output) else ())
    return needed


def _depends_on_input(graph: Any, output: str) -> bool:
    """Whether `output` may vary, as a list of the classes does not. A branch may use any value, without listing it."""
    ancestors, constants = _ancestors(graph, output), {each.name for each in graph.initializer}
    branches = {name for node in graph.node if node.op_type in ("If", "Loop", "Scan") for name in node.output}
    inputs = {each.name for each in graph.input} - constants
    return bool(ancestors & (inputs | branches))


def _weights_behind(graph: Any, output: str) -> set[str]:
    """Name the matrices that go into an output."""
    return _ancestors(graph, output) & {each.name for each in graph.initializer if len(each.dims) > 1}


def _identifier(name: str) -> str:
    """Replace the signs in a column's name, as converters do."""
    return re.sub(r"\W", "_", name).lstrip("_")


def _cast(values: NDArray, kind: np.dtype) -> NDArray:
    if kind.kind in "iu" and values.dtype.kind == "f":
        values = values.round().clip(np.iinfo(kind).min, np.iinfo(kind).max)
    return np.ascontiguousarray(values.astype(str) if kind.hasobject else values, kind)


def _classes_in(graph: Any) -> NDArray | None:
    """The labels that the last node to name any names: a classifier, a ZipMap, or a look-up after ArgMax."""
    import onnx

    constants = {each.name: each for each in graph.initializer}
    for node in reversed(graph.node):
        for attribute in node.attribute:
            if attribute.name in _CLASS_LISTS and (labels := onnx.helper.get_attribute_value(attribute)):
                return np.array([label.decode() if isinstance(label, bytes) else label for label in labels])
        if node.op_type == "ArrayFeatureExtractor" and "classes" in node.input[0] and node.input[0] in constants:
            return np.array(onnx.numpy_helper.to_array(constants[node.input[0]]).ravel().tolist())
    return None


def _unzip(graph: Any) -> None:
    """Replace a ZipMap's dictionary for each row with the array that it was made from."""
    import onnx

    zipped: set[str] = set()
    for node in list(graph.node):
        if node.op_type == "ZipMap":
            graph.output.append(onnx.helper.make_tensor_value_info(node.input[0], onnx.TensorProto.FLOAT, None))
        if node.op_type == "ZipMap" or zipped.intersection(node.input):
            zipped.update(node.output)
            graph.node.remove(node)
    for output in [each for each in graph.output if each.name in zipped]:
        graph.output.remove(output)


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
