"""Fit a user's model to their data: the layout and units that it takes, and the classes that it knows."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from codim.datasets.dataset import Columns
from codim.errors import UserError, summary_of
from codim.intake.rows import join_names, normalize_name
from codim.models.classifier import Classifier, Network
from codim.models.external.estimators import Estimator
from codim.models.external.inputs import booster_of
from codim.models.external.onnx import NotConvertedError, OnnxModel, OnnxNetwork, convert_to_torch
from codim.models.problem import as_classifier, refuse_own_predict
from codim.models.structure import is_nearest_neighbor

_TRUTHS = {"false": 0.0, "true": 1.0}


def names_in(module: nn.Module, outputs: int) -> list[Any] | None:
    """A network's own class names: `classes_`, or the `id2label` of a Hugging Face model that it is or wraps."""
    if (names := getattr(module, "classes_", None)) is not None:
        if len(names) != outputs:
            raise UserError(f"the model scores {outputs} classes, but its `classes_` lists {len(names)}.")
        return list(names)
    for layer in module.modules():
        labels = getattr(getattr(layer, "config", None), "id2label", None)
        if labels and len(labels) == outputs:
            names = [labels[key] for key in sorted(labels, key=int)]
            return None if all(re.fullmatch(r"LABEL_\d+", str(name)) for name in names) else names
    return None


def places_among(own: Sequence[Any], classes: Sequence[str], *, named: bool) -> tuple[list[int], list[str]]:
    """Where each of the data's `classes` is among the model's `own`, and what to tell the user.

    Names decide. Where the model has none, or one side has only numbers, the order does.
    """
    found = _by_name(own, classes) if named else {}
    if len(found) == len(classes):
        notes = [f"The model knows {len(own):,} classes, and the data holds {len(classes):,}. Any other is a mistake."]
        return [found[name] for name in classes], notes if len(own) > len(classes) else []
    numbers, data_numbers = [_number(name) for name in own], [_number(name) for name in classes]
    by_order = numbers == list(range(len(own))) or (not found and (None in numbers) != (None in data_numbers))
    if by_order and len(own) == len(classes):
        pairs = join_names([f"{name} is {label}" for name, label in zip(own, classes, strict=True)], quoted=False)
        notes = [f"The model's classes were matched to the labels by their order: its {pairs}."]
        return list(range(len(own))), [] if numbers == data_numbers and None not in numbers else notes
    if by_order:
        raise UserError(
            f"the model scores {len(own)} classes, but the data has {len(classes)}. "
            "If it knows more classes than the data holds, list all of them in its order with --classes."
        )
    missing = [name for name in classes if name not in found]
    near = get_close_matches(missing[0], [part for name in own for part in str(name).split(", ")], 1)
    raise UserError(
        f"the model has no class {join_names(missing)}. Its classes are "
        f"{join_names([str(name) for name in own])}. Give the data's labels, or its folders, those names."
        + "".join(f" Is {missing[0]!r} its {name!r}?" for name in near)
    )


def labels_like(seen: Sequence[Any], classes: Sequence[str]) -> tuple[list[Any], list[str]]:
    """The label of each of the data's `classes`, for a model that is known only to have predicted those in `seen`."""
    found, numbers = _by_name(seen, classes), [_number(name) for name in classes]
    is_text = any(isinstance(label, str) for label in seen)
    if not is_text and len(found) < len(seen) and set(seen) <= set(range(len(classes))):
        return places_among(range(len(classes)), classes, named=False)
    if len(found) == len(classes) or (len(found) == len(seen) and (is_text or None not in numbers)):
        unseen: Sequence[Any] = classes if is_text else numbers
        return [seen[found[name]] if name in found else unseen[at] for at, name in enumerate(classes)], []
    raise UserError(
        f"the model predicts {join_names(seen)}, and the data's labels are "
        f"{join_names(classes)}. Give the model a list `classes_`, or make it return the data's labels."
    )


def _by_name(own: Sequence[Any], classes: Sequence[str]) -> dict[str, int]:
    """Match classes by the strictest reading of a name that finds them. ImageNet's names are lists of synonyms."""
    readings: list[Callable[[Any], set[Any]]] = [
        lambda name: {str(name)},
        lambda name: {_plain(name)},
        lambda name: {_plain(part) for part in str(name).split(", ")},
    ]
    found: dict[str, int] = {}
    for read in readings:
        spellings = [read(name) for name in own]
        for name in (name for name in classes if name not in found):
            wanted = read(name)
            places = [place for place, known in enumerate(spellings) if wanted <= known]
            if len(places) > 1:
                raise UserError(
                    f"the label {name!r} fits several of the model's classes: "
                    f"{join_names([f'{place} ({own[place]})' for place in places], quoted=False)}. "
                    "Give it a name that only one has."
                )
            if places and (twin := next((other for other in found if found[other] == places[0]), None)) is not None:
                raise UserError(f"the labels {twin!r} and {name!r} are both the model's class {str(own[places[0]])!r}.")
            found |= dict.fromkeys([name] if places else [], *places)
    return found


def _plain(name: Any) -> str | float:
    if (number := _number(name)) is not None:
        return number
    return normalize_name(str(name).replace("_", " "))


def _number(name: Any) -> float | None:
    text = str(name).strip().casefold()
    if re.fullmatch(r"[-+]?\d+", text):
        return int(text)
    return float(text) if re.fullmatch(r"[-+]?\d*\.\d+", text) else _TRUTHS.get(text)


_MOST_COLOURS = 4


@dataclass(frozen=True)
class Layout:
    """A point has its axis `moved[0]` moved to `moved[1]`, and then takes `shape`, which adds or drops axes of 1, or
    is flat. Or a table's features come in another `order`. `note` tells the user, unless it is the only way.
    """

    shape: tuple[int, ...]
    moved: tuple[int, int] | None = None
    note: str | None = None
    order: tuple[int, ...] | None = None

    def __call__[Array: (Tensor, np.ndarray)](self, x: Array) -> Array:
        if self.order:
            return (
                x.index_select(1, torch.tensor(self.order, device=x.device))
                if isinstance(x, Tensor)
                else x[:, self.order]
            )
        if self.moved:
            axes = list(range(x.ndim))
            axes.insert(self.moved[1], axes.pop(self.moved[0]))
            x = x.permute(axes) if isinstance(x, Tensor) else x.transpose(axes)
        return x.reshape(len(x), *self.shape)


def named_order(wanted: Iterable[str], columns: Columns, width: int) -> Layout:
    """Select the features that a model names. A category is written as `sex=male` or `sex_male`."""
    features = [columns.feature_name(index) for index in range(width)]
    dummies = {f"{name}_{value}": f"{name}={value}" for name, values in columns.categories.items() for value in values}
    wanted = [name if name in features else dummies.get(name, name) for name in wanted]
    if missing := [name for name in wanted if name not in features]:
        raise UserError(f"the model needs the columns {', '.join(map(repr, missing))}, which the data lacks.")
    return Layout((len(wanted),), order=None if wanted == features else tuple(map(features.index, wanted)))


def layouts_of(shape: tuple[int, ...]) -> list[Layout]:
    """List the layouts for points of this `shape`, the plainest first."""
    core, flat = tuple(size for size in shape if size > 1), (math.prod(shape),)
    shapes = [shape, core, (1, *core), (*core, 1)] if len(core) > 1 or len(shape) > 1 else [shape]
    layouts = [Layout(each) for each in dict.fromkeys(shapes) if each]
    flats = [Layout(flat, None, f"The model got each point of shape {shape} flat, with the last axis running fastest.")]
    ends = [(len(shape), 1, "first"), (1, len(shape), "last")] if len(shape) > 2 and core == shape else []
    for source, target, end in ends:
        sizes = list(shape)
        channels = sizes.pop(source - 1)
        if channels <= _MOST_COLOURS or channels < min(sizes):
            sizes.insert(target - 1, channels)
            said = f"The model got each point of shape {shape} with its channels {end}, as {tuple(sizes)}"
            layouts.append(Layout(tuple(sizes), (source, target), f"{said}."))
            flats.append(Layout(flat, (source, target), f"{said}, and then flat."))
    return layouts + flats if len(core) > 1 else layouts


_PROBED_ROWS = 5  # no image has this many channels, so a convolution can't take the batch for one image
_SAMPLED_ROWS, _SAMPLED_VALUES = 1000, 2**21


@dataclass(frozen=True)
class AdaptedModel:
    """A `classifier` that takes the data's points. `targets[i]` is its label for the data's class i.

    `names` has the text for its labels, `notes` what the user should know, and `module` what can be trained.
    """

    classifier: Classifier
    targets: NDArray
    names: dict[Any, str]
    notes: list[str]
    module: nn.Module | None = None

    def names_of(self, labels: NDArray) -> NDArray:
        return np.array([self.names.get(label, str(label)) for label in np.asarray(labels).tolist()], object)


def is_trainable(model: Any) -> bool:
    """Whether `model` can be trained. A converted ONNX graph can't: its weights have no way back into the file."""
    return isinstance(model, nn.Module) and not isinstance(model, OnnxNetwork)


def adapt_to_data(
    model: Any,
    x: NDArray,
    classes: Sequence[str],
    columns: Columns | None = None,
    device: torch.device | str = "cpu",
) -> AdaptedModel:
    """Make `model` a classifier of points like `x` (n, ...), or raise an error that says why it does not suit them.

    A torch module is moved to `device` and wrapped, so that training the classifier's model trains it.
    """
    names, channels = (getattr(model, stated, None) for stated in ("feature_names_in_", "channels_"))
    model, columns = model.original if isinstance(model, OnnxNetwork) else model, columns or Columns()
    if isinstance(model, nn.Module):
        refuse_own_predict(model)
        model.to(device)
    x = x[np.random.default_rng(0).permutation(len(x))[: np.clip(_SAMPLED_VALUES // x[0].size, 32, _SAMPLED_ROWS)]]
    names_columns = _takes_flat_rows(model) or (names is not None and set(names) <= set(columns.names or ()))
    gets_table = names_columns and not isinstance(model, nn.Module | OnnxModel)  # an estimator matches those itself
    layouts = _candidate_layouts(x.shape[1:], columns, None if gets_table else names, channels)
    options = _working_layouts(model, x, classes, columns, layouts, device)
    layout, best = next(options)
    other = next(options, None) if x.ndim > 2 and channels is None else None
    if other and (other[1].classifier.predict(x) != best.classifier.predict(x)).any():
        raise UserError(
            f"the model takes the images, which have the shape {x.shape[1:]}, with their channels at either end. "
            'In the function that you give to --model, set its `channels_` to "first" or "last".'
        )
    took_table = getattr(best.classifier, "columns", None) is columns
    if columns.categories and not took_table and names is None:
        features = [columns.feature_name(index) for index in range(x[0].size)]
        raise UserError(
            "the model takes each category as a feature of 0 or 1, and does not say in which order. In the function "
            "that you give to --model, set its `feature_names_in_` to these names, in its own order: "
            f"{join_names(features, most=40)}."
        )
    notes = [layout.note] if layout.note else []
    if isinstance(best.classifier, Estimator) and (coded := best.classifier.categories(x)).any():
        if (lost := coded & columns.blurred(x)).any():
            raise UserError(
                f"the model takes {best.classifier.describe(lost)} as categories, and their numbers have more digits "
                "than a study keeps. Give those categories names or smaller numbers, and fit the model again."
            )
        notes.append(
            f"The model takes {best.classifier.describe(coded)} as categories, so its attacks leave them alone."
        )
    if isinstance(model, OnnxModel):
        try:
            network = convert_to_torch(model, layout(columns.in_own_units(x))).to(device)
            best = _with_classes(model, network_for(network, layout, x.shape[1:], columns, device), x, classes)
            notes.append("The ONNX graph was converted to torch, whose outputs match ONNX Runtime's on this data.")
        except NotConvertedError as reason:
            notes.append(f"The model ran in ONNX Runtime, without gradients: {reason}.")
    best.classifier.has_rounded_rows = True
    return replace(best, notes=notes + best.notes, module=model if isinstance(model, nn.Module) else None)


def _candidate_layouts(shape: tuple[int, ...], columns: Columns, names: Any, channels: str | None) -> list[Layout]:
    """List the ways to give a model its points that agree with what it states, the plainest first."""
    if channels not in (None, "first", "last"):
        raise UserError(f'`channels_` must be "first" or "last", not {channels!r}')
    if names is not None and columns.names is not None and len(shape) == 1:
        return [named_order(names, columns, shape[0])]
    layouts = layouts_of(shape)
    moved = [each for each in layouts if each.moved and (each.moved[1] == 1) == (channels == "first")]
    return layouts if channels is None else moved or [each for each in layouts if not each.moved]


def _working_layouts(
    model: Any, x: NDArray, classes: Sequence[str], columns: Columns, layouts: list[Layout], device: torch.device | str
) -> Iterator[tuple[Layout, AdaptedModel]]:
    """Yield the first way in which the model takes the points, for each place of the channels."""
    probe, taken = x[np.arange(_PROBED_ROWS) % len(x)], set()
    faults: dict[str, Exception] = {}
    for layout, given, make in _classifier_makers(model, x.shape[1:], columns, layouts, device):
        if layout.moved not in taken:
            try:
                (classifier := make()).predict(probe)
                option = _with_classes(model, classifier, x, classes)
            except Exception as error:  # the user's code may raise anything
                faults.setdefault(given, error)
            else:
                taken.add(layout.moved)
                yield layout, option
    if not taken:
        if explained := next((error for error in faults.values() if isinstance(error, UserError)), None):
            raise explained
        first = {summary_of(error)[:200]: given for given, error in reversed(faults.items())}
        said = [f"{given} gave “{message}”" for message, given in first.items()][::-1][:3]
        advice = " --ignore leaves out columns that it was not fitted on." if columns.names else ""
        advice += " If it takes images, --shape says which shape a row has." if x.ndim == 2 else ""
        raise UserError(f"the model does not take this data: {'; '.join(said)}.{advice}")


def _classifier_makers(
    model: Any, shape: tuple[int, ...], columns: Columns, layouts: list[Layout], device: torch.device | str
) -> Iterator[tuple[Layout, str, Callable[[], Classifier]]]:
    """Yield each layout, words for what the model then gets, and a function that makes its classifier."""
    make: Callable[[Layout], Classifier]
    units = replace(columns, names=None, categories={})
    if isinstance(model, nn.Module):
        make = partial(network_for, model, shape=shape, columns=columns, device=device)
        if any(weight.ndim == 4 for weight in model.parameters()):  # it would take one row (1, H, W) as a lone image
            layouts = sorted(layouts, key=lambda layout: len(layout.shape) != 3)
    elif is_nearest_neighbor(model) and not _is_scaled(columns):
        if columns.names is not None:
            features, own = map(columns.feature_name, range(shape[0])), model.feature_names_in_ or ()
            dummies = {name: name.replace("=", "_", 1) for name in features}  # as pandas writes them
            model = model.for_columns([dummy if dummy in own else name for name, dummy in dummies.items()])
        layouts, make = [Layout(shape)], lambda _: as_classifier(model)
    else:
        make = partial(_estimator, model, shape=shape, units=units)
        if columns.names is not None and not (isinstance(model, OnnxModel) and layouts[0].order):
            yield Layout(shape), "a table", partial(Estimator, model, columns)
        if _takes_flat_rows(model):
            layouts = [each for each in layouts if len(each.shape) == 1 and columns.names is None]
    for layout in layouts:
        yield layout, f"rows of shape {layout.shape}", partial(make, layout)
    if not hasattr(model, "predict") and not isinstance(model, nn.Module) and hasattr(model, "feature_names_in_"):
        nameless = partial(_estimator, partial(model), shape=shape, units=units)  # a function that names its features
        yield layouts[0], "an array", partial(nameless, layouts[0])


def _is_scaled(columns: Columns) -> bool:
    return bool(np.any(np.not_equal(columns.scale, 1)) or np.any(columns.offset))


def network_for(
    model: nn.Module, layout: Layout, shape: tuple[int, ...], columns: Columns, device: torch.device | str
) -> Network:
    """Wrap a torch module, if it takes its points in another layout or in other units."""
    adapted = _Adapted(model, layout, shape, columns, device)
    is_needed = layout != Layout(shape) or adapted.units
    return Network(adapted if is_needed else model)  # the engines know a plain model's layers


class _Adapted(nn.Module):
    """Gives a network its points in the data's own units and in its layout, by operators that solvers can read."""

    def __init__(
        self, model: nn.Module, layout: Layout, shape: tuple[int, ...], columns: Columns, device: torch.device | str
    ) -> None:
        super().__init__()
        self.model, self.layout, self.training = model, layout, model.training
        # As buffers, these would count as the model's weights, and show a precision that is not its own.
        both = [np.broadcast_to(each, math.prod(shape)).reshape(shape) for each in (columns.scale, columns.offset)]
        self.units = [torch.tensor(each, dtype=torch.float64, device=device) for each in both if _is_scaled(columns)]

    def forward(self, x: Tensor) -> Any:
        if self.units:
            scale, offset = (each.to(torch.promote_types(x.dtype, torch.float32)) for each in self.units)
            x = (x * scale + offset).to(x.dtype)
        return self.model(self.layout(x).contiguous())


def _estimator(model: Any, layout: Layout, shape: tuple[int, ...], units: Columns) -> Estimator:
    as_it_is = layout == Layout(shape) or (
        _takes_flat_rows(model) and not (layout.moved or layout.order)
    )  # then solvers can read it
    return Estimator(model if as_it_is else _Rearranged(Estimator(model), layout), units)


def _takes_flat_rows(model: Any) -> bool:
    return hasattr(model, "n_features_in_") or booster_of(model) is not None


class _Rearranged:
    """Gives any other model its points in its layout."""

    def __init__(self, estimator: Estimator, layout: Layout) -> None:
        self.estimator, self.layout, self.classes_ = estimator, layout, estimator.classes

    def predict(self, x: NDArray) -> NDArray:
        return self.estimator.predict(self.layout(x))

    def decision_function(self, x: NDArray) -> NDArray:
        return self.estimator.scores(self.layout(x)).numpy()


def _with_classes(model: Any, classifier: Classifier, x: NDArray, classes: Sequence[str]) -> AdaptedModel:
    own: Any = classifier.classes
    if isinstance(classifier, Network):
        labels = np.arange(classifier.scores(x[:2]).shape[1])
        own = names_in(model, len(labels)) if isinstance(model, nn.Module) else getattr(model, "classes_", None)
    else:
        seen = sorted(set(classifier.steady_labels(x).tolist()))
        if own is None and not classifier.has_scores:
            targets, notes = labels_like(seen, classes)
            return AdaptedModel(classifier, np.array(targets), dict(zip(targets, classes, strict=True)), notes)
        labels = np.arange(classifier.scores(x[:2]).shape[1]) if own is None else own
    texts = list(labels if own is None else own)
    places, notes = places_among(texts, classes, named=own is not None)
    names = dict(zip(labels.tolist(), map(str, texts), strict=True))
    return AdaptedModel(
        classifier, labels[places], names | dict(zip(labels[places].tolist(), classes, strict=True)), notes
    )
