"""Give an estimator its input as it was fitted, and read the steps that its pipeline takes before the classifier."""

import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from codim.datasets.dataset import Columns
from codim.errors import UserError
from codim.models.outputs import as_tensor, two_columns

if TYPE_CHECKING:
    import pandas as pd


_PLAIN = frozenset(map(np.dtype, np.typecodes["AllInteger"] + np.typecodes["Float"]))


@dataclass(frozen=True)
class FrameCodec(Columns):
    """Turns each column into one feature. Where it holds no numbers, that is a value's place among its `categories`."""

    single: tuple[Any, ...] = ()  # the columns of float32, in which a model may compute differently

    @classmethod
    def of(cls, frame: pd.DataFrame) -> FrameCodec:
        if frame.columns.has_duplicates:
            raise UserError(f"x has more than one column named {frame.columns[frame.columns.duplicated()][0]!r}")
        coded = frame.iloc[:, [place for place, kind in enumerate(frame.dtypes) if kind.kind not in "iuf"]]
        known = {name: column.drop_duplicates().array for name, column in coded.items()}
        return cls(list(frame.columns), known, single=tuple(frame.columns[frame.dtypes == np.float32]))

    def features(self) -> dict[str, slice]:
        return {name: slice(place, place + 1) for place, name in enumerate(self.names or ())}

    def rows(self, frame: pd.DataFrame) -> NDArray[np.float64]:
        """Encode any table. Only its numbers guide an attack, so the first category stands in for unknown ones."""
        import pandas as pd

        # Taking a column out costs pandas as much as copying ten thousand values, so plain numbers go together.
        rows, kinds = np.empty(frame.shape), zip(frame.columns.tolist(), frame.dtypes, strict=True)
        plain = np.array([kind in _PLAIN and name not in self.categories for name, kind in kinds], bool)
        rows[:, plain] = frame.iloc[:, plain].to_numpy(float)
        for place, (name, column) in zip(np.flatnonzero(~plain), frame.iloc[:, ~plain].items(), strict=True):
            if name in self.categories:
                rows[:, place] = pd.Index(self.categories[name]).get_indexer(column).clip(0)
            else:
                rows[:, place] = column.to_numpy(float, na_value=np.nan)
        return rows

    def frame(self, x: NDArray) -> pd.DataFrame:
        import pandas as pd

        single = set(self.single)
        if not self.categories and len(single) in (0, x.shape[1]):
            values = x.astype(np.float32 if single else float, order="F")
            return pd.DataFrame(values, columns=pd.Index(self.names), copy=False)
        columns = {}
        for name, values in zip(self.names or (), x.T, strict=True):
            if name in self.categories:
                places = np.nan_to_num(values, nan=-1).round().astype(int)
                columns[name] = pd.array(self.categories[name]).take(places, allow_fill=True)
            else:
                columns[name] = values.astype(np.float32 if name in single else float)
        return pd.DataFrame(columns)


_METHODS = {"predict", "predict_proba", "decision_function", "transform"}
_OF_MEMBERS = {f"{kind}Classifier" for kind in ("Bagging", "AdaBoost", "Voting", "Stacking", "OneVsRest", "OneVsOne")}


def is_a(model: Any, module: str, *names: str) -> bool:
    """Whether an object is of one of a library's classes. A library that was never imported made no model."""
    return module in sys.modules and isinstance(model, tuple(getattr(sys.modules[module], name) for name in names))


def kind_of(step: Any) -> str:
    """The model's class name if it runs only a known library's code, and otherwise "". A subclass may do anything."""
    known = type(step).__module__.partition(".")[0] in ("sklearn", "imblearn", "xgboost", "lightgbm")
    return type(step).__name__ if known and not _METHODS & set(vars(step)) else ""


def steps_of(model: Any) -> list[Any]:
    """What a point passes through, with pipelines and parameter searches unwrapped. The last step gives the label."""
    kind = kind_of(model)
    if kind.endswith("SearchCV") and hasattr(model, "best_estimator_"):
        return steps_of(model.best_estimator_)
    if kind == "FrozenEstimator":
        return steps_of(model.estimator)
    if kind != "Pipeline":
        return [model]
    # imbalanced-learn's samplers act only while fitting.
    acting = [step for _, step in model.steps if step not in (None, "passthrough")]
    if is_a(model, "imblearn.pipeline", "Pipeline"):
        acting = [step for step in acting if not hasattr(step, "fit_resample")]
    return [inner for step in acting for inner in steps_of(step)]


def booster_of(model: Any) -> Any:
    """XGBoost's or LightGBM's own model, if it is one or wraps one."""
    if is_a(model, "xgboost", "XGBModel"):
        return model.get_booster()
    if is_a(model, "lightgbm", "LGBMModel"):
        return model.booster_
    return model if is_a(model, "xgboost", "Booster") or is_a(model, "lightgbm", "Booster") else None


def _marked_categorical(model: Any) -> set[int]:
    """The places of the columns that a scikit-learn model, or any of its members, takes as categories."""
    if getattr(model, "is_categorical_", None) is not None:
        return set(np.flatnonzero(model.is_categorical_).tolist())
    members = model.estimators_ if kind_of(model) in _OF_MEMBERS else ()
    seen = getattr(model, "estimators_features_", None)  # a bagged member has its own columns
    places = ((index, place) for index, member in enumerate(members) for place in _marked_categorical(member))
    return {int(seen[index][place]) if seen else place for index, place in places}


def margins_of(model: Any, given: Any) -> NDArray:
    """A booster's sums of leaves (n, classes), which keep their precision where its probabilities round to 0 or 1."""
    if is_a(model, "xgboost", "Booster"):
        matrix = sys.modules["xgboost"].DMatrix(given, enable_categorical=True)
        return score_columns(model.predict(matrix, output_margin=True))
    option = "output_margin" if is_a(model, "xgboost", "XGBModel") else "raw_score"
    return score_columns(model.predict(given, **{option: True}))


def score_columns(scores: Any) -> NDArray:
    """Convert an estimator's scores to an array (n, classes) of float64."""
    return two_columns(as_tensor(np.asarray(scores, float).reshape(len(scores), -1))).numpy()


def names_of(step: Any) -> list[str] | None:
    """The columns that a model was fitted on, if they had names."""
    if is_a(booster := booster_of(step), "lightgbm", "Booster"):
        names, made_up = booster.feature_name(), "Column_{}"
    elif booster is not None:
        names, made_up = booster.feature_names, None
    elif (names := getattr(step, "feature_names_in_", None)) is not None:
        made_up = None
    else:
        names, made_up = getattr(step, "feature_names_", None), "{}"  # as CatBoost has them
    if names is None or (made_up and list(names) == [made_up.format(place) for place in range(len(names))]):
        return None
    return list(names)


def parts_of(transformer: Any) -> list[tuple[str, Any, NDArray[np.int64]]]:
    """The name, the transformer and the columns' places of each part of a `ColumnTransformer` that gives anything."""
    import pandas as pd

    places, parts = pd.Series(np.arange(transformer.n_features_in_), names_of(transformer)), []
    for name, part, wanted in transformer.transformers_:
        if transformer.output_indices_[name].stop > transformer.output_indices_[name].start:
            keys = [wanted.start, wanted.stop] if isinstance(wanted, slice) else np.ravel(wanted).tolist()
            by_name = any(isinstance(key, str) for key in keys)
            chosen = (places.loc if by_name else places.iloc)[wanted if isinstance(wanted, slice) else keys]
            parts.append((name, part, chosen.to_numpy()))
    return parts


class Inputs:
    """Turns an array or a table into what the model takes."""

    def __init__(self, model: Any) -> None:
        *self.front, self.last = steps_of(model)
        self.first = self.front[0] if self.front else self.last
        if kind_of(self.last) and hasattr(self.last, "fit"):
            from sklearn.exceptions import NotFittedError
            from sklearn.utils.validation import check_is_fitted

            try:
                check_is_fitted(self.last)
            except NotFittedError:
                raise UserError(f"the {type(self.last).__name__} is not fitted yet.") from None
        self.names = names_of(self.first)
        self.needed = self.names or []
        if self.names and is_a(self.first, "sklearn.compose", "ColumnTransformer"):
            self.needed = [self.names[place] for _, _, places in parts_of(self.first) for place in places]
        self.booster = booster_of(self.last)
        self._took_a_frame: bool | None = None

    def transform(self, given: Any) -> Any:
        """What the last step gets, when the model gets `given`."""
        for step in self.front:
            given = step.transform(given)
        return given

    def places(self, columns: list[Any]) -> list[int | None]:
        """Where each of the model's columns is among the data's `columns`. One that it ignores may be absent."""
        if self.names is None:
            return list(range(len(columns)))
        spaces = "_" if self.first is self.last and is_a(self.booster, "lightgbm", "Booster") else " "
        known = {str(name).replace(" ", spaces): place for place, name in enumerate(columns)}
        if missing := [name for name in dict.fromkeys(self.needed) if name not in known]:
            raise UserError(
                f"the model needs the columns {', '.join(map(repr, missing))}, which the data lacks. "
                "Give it data with the columns that it was fitted on."
            )
        return [known.get(name) for name in self.names]

    def of_array(self, x: NDArray) -> Any:
        """A copy of `x` (n, ...), whose features are in the model's order."""
        if self.booster is None and not hasattr(self.first, "n_features_in_") and self.names is None:
            return x.copy()
        import pandas as pd

        self.check_width(int(np.prod(x.shape[1:])))
        rows = x.reshape(len(x), -1).copy()
        return rows if self.names is None else pd.DataFrame(rows, columns=self.names)

    def of_frame(self, frame: pd.DataFrame) -> Any:
        """A copy of the columns that the model takes."""
        places = self.places(list(frame.columns))
        given = frame.iloc[:, [place for place in places if place is not None]].copy()
        if self.names is not None:
            given.columns = [name for name, place in zip(self.names, places, strict=True) if place is not None]
            return self._with_categories(given)
        if self._takes_frames(given):
            return self._with_categories(given)
        self.check_width(len(places))
        return given.to_numpy(float if all(kind.kind in "biuf" for kind in given.dtypes) else object, copy=True)

    def _takes_frames(self, given: pd.DataFrame) -> bool:
        """Whether to pass a table, as a user's own code may need. A model fitted on arrays gets an array."""
        if self.booster is not None or kind_of(self.first) or hasattr(self.first, "n_features_in_"):
            return is_a(self.first, "catboost", "CatBoost")
        if not hasattr(self.first, "fit"):
            return True
        if self._took_a_frame is None:
            try:
                self.last.predict(self.transform(given[:2].copy()))
                self._took_a_frame = True
            except Exception:  # the user's code may raise anything
                self._took_a_frame = False
        return self._took_a_frame

    def check_width(self, width: int) -> None:
        wanted = len(self.names) if self.names else getattr(self.first, "n_features_in_", width)
        if self.first is self.booster:
            wanted = (
                self.booster.num_features() if is_a(self.booster, "xgboost", "Booster") else self.booster.num_feature()
            )
        if width != wanted:
            raise UserError(
                f"the model was fitted on {wanted} features, and the data has {width}. "
                "Give it the same features in the same order, or fit it on a DataFrame and give it one."
            )

    def _with_categories(self, given: pd.DataFrame) -> pd.DataFrame:
        """Convert to pandas' categories a booster's text, and the numbers that it was fitted on as categories."""
        if self.front:
            return given
        if is_a(self.last, "catboost", "CatBoost"):  # it refuses a code that is a float
            return given.astype(
                {name: int for name, kind in given.dtypes.iloc[self.categorical()].items() if kind.kind == "f"}
            )
        if self.booster is None:
            return given
        wanted = [place for place, kind in enumerate(given.dtypes) if kind.kind not in "biuf"]
        if is_a(self.booster, "xgboost", "Booster") or len(wanted) < len(self.booster.pandas_categorical or ()):
            wanted += self.categorical()
        for place, (name, column) in enumerate(given.items()):
            if column.dtype != "category" and place in wanted:
                if place in self._unnamed_categories:
                    raise UserError(
                        f"the XGBoost model knows the categories of {name!r} only by their order, as it does before "
                        "version 3.1 and for names that are not ASCII. Give it the pandas categories that it was "
                        "fitted on, or fit it behind an OrdinalEncoder."
                    )
                whole = column.dtype.kind == "f" and (column == column.round()).all()
                given[name] = (column.astype(int) if whole else column).astype("category")
        return given

    def categorical(self) -> list[int]:
        """The places of the last step's columns that it takes as categories."""
        if is_a(self.last, "catboost", "CatBoost"):
            return list(self.last.get_cat_feature_indices())
        if self.booster is None:
            return sorted(_marked_categorical(self.last))
        if is_a(self.booster, "xgboost", "Booster"):
            return [place for place, kind in enumerate(self.booster.feature_types or ()) if kind == "c"]
        return self._lightgbm_categorical

    @cached_property
    def _lightgbm_categorical(self) -> list[int]:
        stored = self.booster.dump_model(num_iteration=1)
        known = stored["feature_infos"]  # it lacks the columns that held one value
        return [place for place, name in enumerate(stored["feature_names"]) if known.get(name, {}).get("values")]

    @cached_property
    def _unnamed_categories(self) -> set[int]:
        if not is_a(self.booster, "xgboost", "Booster"):
            return set()
        return set(self.categorical()) - set(category_names(json.loads(self.booster.save_raw("json"))["learner"]))


def category_names(learner: dict[str, Any]) -> dict[int, list[Any]]:
    """Each column's categories in an XGBoost model's JSON, by which it recodes a table.

    Names that are not ASCII are left out, since some versions garble them in the files that they save.
    """
    kind, names = learner["gradient_booster"], {}
    for place, stored in enumerate(kind.get("gbtree", kind)["model"].get("cats", {}).get("enc", ())):
        values = stored.get("values", stored.get("utf8_bytes"))  # the second is XGBoost 3.5's name
        if "offsets" not in stored:
            names[place] = values
        elif values and (text := np.array(values).astype(np.uint8).tobytes()).isascii():
            names[place] = [text[start:end].decode() for start, end in pairwise(stored["offsets"])]
    return names


_ENCODERS = "OneHotEncoder", "OrdinalEncoder", "TargetEncoder"
_SELECTORS = {"VarianceThreshold", "SelectFromModel", "RFE", "RFECV", "SequentialFeatureSelector"} | {
    f"Select{rule}" for rule in ("KBest", "Percentile", "Fpr", "Fdr", "Fwe")
}


class Unreadable(Exception):
    """The model is opaque. The message says why, as a clause."""


class Slopes(NamedTuple):
    """The `matrix` (outputs, inputs) from the inputs' change to the outputs', while the `held` inputs stay put."""

    matrix: Any
    held: NDArray[np.bool_]

    def sources(self, outputs: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """The inputs that move any of the marked `outputs`."""
        return abs(self.matrix).T @ outputs.astype(float) > 0

    def through(self, steps: list[Any]) -> Slopes:
        """Follow these slopes with fitted transformers."""
        for step in steps:
            after = _slopes_of(step, self.matrix.shape[0])
            self = Slopes(sparse.csr_array(after.matrix @ self.matrix), self.held | self.sources(after.held))
        return self


def categorical_inputs(slopes: Slopes, steps: list[Any], last: Sequence[int] = ()) -> NDArray[np.bool_]:
    """The inputs of `slopes` that the `steps` after it encode as categories, or that end in the columns `last`."""
    found = np.zeros_like(slopes.held)
    for step in steps:
        width = slopes.matrix.shape[0]
        found |= slopes.sources(np.full(width, kind_of(step) in _ENCODERS))
        for _, part, places in parts_of(step) if kind_of(step) == "ColumnTransformer" else ():
            found |= categorical_inputs(Slopes(slopes.matrix[places], slopes.held), steps_of(part))
        try:
            slopes = slopes.through([step])
        except Unreadable:
            return found
    return found | slopes.sources(np.isin(np.arange(slopes.matrix.shape[0]), last))


def _slopes_of(step: Any, width: int) -> Slopes:
    if kind_of(step) != "ColumnTransformer":
        return Slopes(sparse.csr_array(_matrix_of(step, width)), np.zeros(width, bool))
    blocks, held, identity = [], np.zeros(width, bool), sparse.eye_array(width, format="csr")
    for name, part, places in parts_of(step):
        try:
            inner = Slopes(identity[places], held).through(steps_of(part))
            blocks.append(inner.matrix * (step.transformer_weights or {}).get(name, 1))
            held = inner.held
        except Unreadable:  # An encoder, or anything else, gives constants while its own columns are fixed.
            outputs = step.output_indices_[name]
            blocks.append(sparse.csr_array((outputs.stop - outputs.start, width)))
            held[places] = True
    return Slopes(sparse.vstack(blocks, format="csr"), held)


def _is_missing(values: Any) -> Any:
    import pandas as pd  # its NA cannot be compared with itself, as NaN can

    return pd.isna(values)


def _matrix_of(step: Any, width: int) -> Any:
    kind, identity = kind_of(step), sparse.eye_array(width, format="csr")
    if step == "passthrough" or (kind == "FunctionTransformer" and step.func is None):
        return identity
    if kind in ("StandardScaler", "RobustScaler") or (kind == "MaxAbsScaler" and not getattr(step, "clip", False)):
        return identity if step.scale_ is None else sparse.diags_array(1 / step.scale_.astype(float))
    if kind == "MinMaxScaler" and not step.clip:
        return sparse.diags_array(step.scale_.astype(float))
    if kind == "SimpleImputer" and _is_missing(step.missing_values):
        kept = identity[~_is_missing(step.statistics_) | step.keep_empty_features]
        flags = len(step.indicator_.features_) if step.add_indicator else 0
        return sparse.vstack([kept, sparse.csr_array((flags, width))])
    if kind in _SELECTORS:
        return identity[step.get_support()]
    if kind in ("PCA", "TruncatedSVD"):
        spreads = np.sqrt(step.explained_variance_)[:, None] if getattr(step, "whiten", False) else 1
        return step.components_.astype(float) / spreads
    raise Unreadable(f"its step {type(step).__name__} is not known to be linear")
