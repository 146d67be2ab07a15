"""One form for decision trees, forests and boosted trees, read from scikit-learn, XGBoost and LightGBM."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from codim.cache.fingerprints import fingerprint
from codim.models.external.inputs import Inputs, Unreadable, category_names, kind_of, margins_of, score_columns
from codim.points import is_table

_SINGLE_TREES = "DecisionTreeClassifier", "ExtraTreeClassifier"
_OF_COPIES = "BaggingClassifier", "AdaBoostClassifier"  # whose members encode their own categories
_BY_SET, _BY_HASH = 1, 2  # scikit-learn's kinds of split on a category


class Tree(NamedTuple):
    """A tree from node 0. A row goes left if its value is at most the threshold, or among the node's `categories`.

    A node that has one of the `seeds` sends a category left if the hash of the two is odd.
    """

    column: NDArray  # (nodes,), negative at a leaf
    threshold: NDArray
    children: NDArray  # (nodes, 2)
    missing_left: NDArray
    values: NDArray  # (nodes, width): what a leaf adds to the scores of the classes from `first_class` on
    first_class: int = 0
    categories: Mapping[int, Any] = MappingProxyType({})
    seeds: Mapping[int, int] = MappingProxyType({})


class Ensemble:
    """The `trees` as flat arrays. The class with the highest sum of leaves and a constant wins.

    `numbers` turns the model's input into the floats (n, columns) that it compares with thresholds, and `scores` gives
    its own sums (n, classes), which it takes to a relative `precision`. A model with `votes` compares their means.
    """

    def __init__(
        self,
        trees: list[Tree],
        numbers: Callable[[Any], NDArray],
        scores: Callable[[Any], NDArray],
        *,
        precision: float = 1e-13,
        votes: bool = False,
    ) -> None:
        self.numbers, self.scores, self.votes = numbers, scores, votes
        sizes = [len(tree.column) for tree in trees]
        self.roots, self.first_class = np.cumsum([0, *sizes[:-1]]), np.array([tree.first_class for tree in trees])
        parts = [np.concatenate([tree[field] for tree in trees]) for field in range(5)]
        self.column, self.threshold = parts[0].astype(np.int64), parts[1].astype(float)
        self.children = np.ascontiguousarray(parts[2] + np.repeat(self.roots, sizes)[:, None], np.int64)
        self.missing_left = parts[3].astype(bool)
        self.values = np.ascontiguousarray(parts[4], float)  # with many classes it is large, so it is copied only once
        self.values[self.column >= 0] = 0
        largest = np.maximum.reduceat(np.maximum(self.values.max(1), -self.values.min(1)), self.roots).sum()
        self._rounding, self._largest = 2 * precision * np.sqrt(len(trees) + 2), largest
        self._by_category, self._seed = np.zeros(len(self.column), bool), np.full(len(self.column), -1)
        members = [np.array([np.iinfo(np.int64).max])]  # so that every search ends inside the array
        for root, tree in zip(self.roots, trees, strict=True):
            self._by_category[root + np.fromiter([*tree.categories, *tree.seeds], int)] = True
            self._seed[root + np.fromiter(tree.seeds, int)] = list(tree.seeds.values())
            members += [((root + node) << 32) + np.array(codes, np.int64) for node, codes in tree.categories.items()]
        self._members = np.sort(np.concatenate(members))
        self.coded = np.unique(self.column[self._by_category])  # the columns that hold categories

    def doubt(self, base: NDArray) -> float:
        """How far rounding can move the difference of two classes' scores, whose constants are `base` (classes,)."""
        return float(self._rounding * (self._largest + np.abs(base).max() + 1))

    def goes_right(self, nodes: NDArray, values: NDArray) -> NDArray[np.bool_]:
        """The side that `values` take at the splits `nodes`, which broadcast to them."""
        left = values <= self.threshold[nodes]
        if (among := np.broadcast_to(self._by_category[nodes], values.shape)).any():
            codes = np.nan_to_num(values[among]).clip(-1, 2**31).astype(np.int64)
            at = np.broadcast_to(nodes, values.shape)[among]
            pairs, seeds = (at << 32) + codes, self._seed[at]
            listed = self._members[np.searchsorted(self._members, pairs)] == pairs
            left[among] = np.where(seeds < 0, listed, _has_odd_hash(seeds ^ codes))
        return ~np.where(np.isnan(values), self.missing_left[nodes], left)

    def sums(self, numbers: NDArray, classes: int) -> NDArray:
        """The sums (n, classes) of the leaves that the rows of `numbers` reach."""
        sums, width = np.zeros((len(numbers), classes)), self.values.shape[1]
        nodes = np.tile(self.roots, (len(numbers), 1))
        while (inner := self.column[nodes] >= 0).any():
            at = nodes[inner]
            nodes[inner] = self.children[at, self.goes_right(at, numbers[inner.nonzero()[0], self.column[at]]) * 1]
        for first in set(self.first_class):
            sums[:, first : first + width] = self.values[nodes[:, self.first_class == first]].sum(1)
        return sums


def _has_odd_hash(values: NDArray) -> NDArray[np.bool_]:
    """Wellons's hash of 32 bits, lowbias32, by which scikit-learn's extra trees split categories."""
    bits = values.astype(np.uint32)
    for shift, factor in (16, 0x7FEB352D), (15, 0x846CA68B):
        bits = (bits ^ bits >> shift) * np.uint32(factor)
    return (bits ^ bits >> 16) % 2 == 1


def as_floats(given: Any, dtype: type = np.float64) -> NDArray[np.float64]:
    """An array, a sparse matrix or a table of numbers, rounded to `dtype`."""
    if is_table(given):
        return given.to_numpy(dtype, na_value=np.nan).astype(float)
    return np.asarray(given.toarray() if sparse.issparse(given) else given, dtype).astype(float)


def scikit_learn_trees(model: Any) -> Ensemble | None:
    """Read the trees of a scikit-learn model, or return None if it has none."""
    kind, members = kind_of(model), getattr(model, "estimators_", [])

    def single(given: Any) -> NDArray:
        """Encode categories by the model's own encoder, which turns unknown ones into missing values."""
        encoder = members[0] if kind in _OF_COPIES else model
        if getattr(encoder, "is_categorical_", None) is not None:
            given = encoder._preprocess_X(given if encoder is model else np.asarray(given), reset=False)
        return as_floats(given, np.float32)

    def votes(given: Any) -> NDArray:
        return model.predict_proba(given) * len(members)

    def margins(given: Any) -> NDArray:
        return score_columns(model.decision_function(given))

    if kind in _SINGLE_TREES:
        tree = _tree(model, _winners(model, model.classes_))
        return Ensemble([tree], single, lambda given: model.predict(given)[:, None] == model.classes_, votes=True)
    if kind in ("RandomForestClassifier", "ExtraTreesClassifier"):
        return Ensemble([_tree(member, member.tree_.value[:, 0]) for member in members], single, votes, votes=True)
    if kind == "HistGradientBoostingClassifier":
        return _histogram_trees(model, margins)
    if kind == "GradientBoostingClassifier":
        if not (
            model.init_ == "zero" or (kind_of(model.init_) == "DummyClassifier" and model.init_.strategy == "prior")
        ):
            raise Unreadable("its boosting starts from another model")
        trees = [
            _tree(member, model.learning_rate * member.tree_.value[:, 0], place + (len(stage) == 1))
            for stage in model.estimators_
            for place, member in enumerate(stage)
        ]
        return Ensemble(trees, single, margins)
    if kind not in _OF_COPIES or not all(kind_of(member) in _SINGLE_TREES for member in members):
        return None
    if not _encode_alike(members, getattr(model, "estimators_features_", ()), model.n_features_in_):
        raise Unreadable("its trees take categories, and each has its own columns or its own codes for them")
    if kind == "BaggingClassifier":
        trees = [
            _bagging_trees(*pair, len(model.classes_)) for pair in zip(members, model.estimators_features_, strict=True)
        ]
        return Ensemble(trees, single, votes, votes=True)
    if others := len(model.classes_) - 1:
        trees, weights = [], model.estimator_weights_ / model.estimator_weights_.sum()
        for member, weight in zip(members, weights, strict=False):  # boosting may have stopped early
            values = weight * np.where(_winners(member, model.classes_), 1, -1 / others)
            trees.append(_tree(member, values) if others > 1 else _tree(member, np.diff(values), 1))
        return Ensemble(trees, single, margins)
    return None


def _tree(member: Any, values: NDArray, first_class: int = 0) -> Tree:
    tree = member.tree_
    children = np.column_stack([tree.children_left, tree.children_right])
    plain = Tree(tree.feature, tree.threshold, children, tree.missing_go_to_left, values, first_class)
    if getattr(member, "is_categorical_", None) is None:
        return plain
    words = tree._left_cat_bitset  # a set, or a seed
    sets = {node: _set_bits(words[node]) for node in np.flatnonzero(tree.split_kind == _BY_SET).tolist()}
    seeds = {node: words[node, 0] for node in np.flatnonzero(tree.split_kind == _BY_HASH).tolist()}
    return plain._replace(categories=sets, seeds=seeds)


def _set_bits(words: NDArray) -> NDArray:
    return np.unpackbits(words.astype("<u4").view(np.uint8), bitorder="little").nonzero()[0]


def _encode_alike(members: list[Any], columns: Sequence[NDArray], width: int) -> bool:
    """Whether the first tree's encoder serves for all. A bagged tree sees only its own `columns`."""
    if getattr(members[0], "is_categorical_", None) is None:
        return True
    encodings = {fingerprint([each.is_categorical_, each._categorical_encoder.categories_]) for each in members}
    return len(encodings) == 1 and all(np.array_equal(own, range(width)) for own in columns)


def _winners(member: Any, classes: NDArray) -> NDArray[np.bool_]:
    """Marks each node's most likely class."""
    return member.classes_[member.tree_.value[:, 0].argmax(1)][:, None] == classes


def _bagging_trees(member: Any, columns: NDArray, classes: int) -> Tree:
    values = np.zeros((member.tree_.node_count, classes))
    values[:, member.classes_.astype(int)] = member.tree_.value[:, 0]
    tree = _tree(member, values)
    return tree._replace(column=np.where(tree.column < 0, -1, columns[tree.column.clip(0)]))


def _histogram_trees(model: Any, margins: Callable[[Any], NDArray]) -> Ensemble:
    """Read histogram boosting's trees, which have no public view. Its encoder puts categorical columns first."""
    categorical = np.zeros(model.n_features_in_, bool) if model.is_categorical_ is None else model.is_categorical_
    order, trees = np.argsort(~categorical, kind="stable"), []
    for stage in model._predictors:
        for place, member in enumerate(stage):
            nodes = member.nodes
            sets = {
                node: _set_bits(member.raw_left_cat_bitsets[nodes["bitset_idx"][node]])
                for node in np.flatnonzero(nodes["is_categorical"]).tolist()
            }
            column = np.where(nodes["is_leaf"], -1, order[nodes["feature_idx"]])
            splits = column, nodes["num_threshold"], np.column_stack([nodes["left"], nodes["right"]])
            trees.append(
                Tree(*splits, nodes["missing_go_to_left"], nodes["value"][:, None], place + (len(stage) == 1), sets)
            )

    def numbers(given: Any) -> NDArray:
        return as_floats(model._preprocessor.transform(given) if categorical.any() else given)[:, np.argsort(order)]

    return Ensemble(trees, numbers, margins)


_XGBOOST_OBJECTIVES = "binary:logistic", "binary:hinge", "reg:logistic", "multi:softprob", "multi:softmax"
_LIGHTGBM_OBJECTIVES = "binary", "cross_entropy", "multiclass", "multiclassova"
_LIGHTGBM_ZERO = float(np.float32(1e-35))  # it takes any smaller magnitude for 0
_BELOW_ZERO = -1e-300  # not a denormal, which a processor may be set to flush
_MOST_NODES = 2**22


def xgboost_trees(inputs: Inputs, varies: NDArray[np.bool_]) -> Ensemble:
    """Read XGBoost's trees. `varies` marks its columns that are not constant while the held features are."""
    model, booster = inputs.last, inputs.booster
    learner = json.loads(booster.save_raw("json"))["learner"]
    kind, objective = learner["gradient_booster"], learner["objective"]["name"]
    if objective not in _XGBOOST_OBJECTIVES or callable(getattr(model, "objective", None)):
        raise Unreadable(f"codim does not know how its objective, {objective}, leads to a label")
    if kind["name"] == "gblinear":
        raise Unreadable("its booster is gblinear")
    if not np.isnan(getattr(model, "missing", np.nan)):
        raise Unreadable(f"it takes the value {model.missing:g} for missing")
    stored = kind.get("gbtree", kind)["model"]
    # After early stopping, the scikit-learn wrapper predicts with the best rounds, and a bare booster with all.
    best = None if model is booster else booster.attr("best_iteration")
    rounds = -1 if best is None else int(best) + 1
    count, trees = stored["iteration_indptr"][rounds], []
    weights = stored.get("weight_drop", [1] * count)
    for tree, place, weight in zip(stored["trees"][:count], stored["tree_info"], weights, strict=False):
        if int(tree["tree_param"]["size_leaf_vector"]) > 1:
            raise Unreadable("its leaves hold vectors")
        trees.append(_xgboost_tree(tree, weight, place + (not objective.startswith("multi"))))
    known = category_names(learner)

    # It takes the zeros that a sparse matrix leaves out for missing, and an attacker can move a value to exactly 0.
    if is_sparse := any(getattr(step, "sparse_output_", False) for step in inputs.front):
        trees = [_with_zeros_apart(tree, varies, _MOST_NODES // len(trees)) for tree in trees]

    def numbers(given: Any) -> NDArray:
        if sparse.issparse(given) != is_sparse:
            raise Unreadable("codim cannot tell which of its columns reach XGBoost as a sparse matrix")
        if not is_sparse:
            return _category_codes(given, known, np.float32)
        entries, dense = given.tocoo(), np.tile(np.where(varies, 0, np.nan), (given.shape[0], 1))
        dense[entries.row, entries.col] = entries.data.astype(np.float32)
        return dense

    return Ensemble(trees, numbers, partial(margins_of, model), precision=2.0**-24)


def _xgboost_tree(tree: dict[str, Any], weight: float, first_class: int) -> Tree:
    conditions, missing_left = np.array(tree["split_conditions"], np.float32), np.array(tree["default_left"], bool)
    children = np.column_stack([tree["left_children"], tree["right_children"]])
    segments = zip(tree["categories_nodes"], tree["categories_segments"], tree["categories_sizes"], strict=True)
    sets = {node: tree["categories"][start : start + size] for node, start, size in segments}
    for node in sets:  # its listed categories go right
        children[node], missing_left[node] = children[node, ::-1].copy(), not missing_left[node]
    column = np.where(children[:, 0] < 0, -1, tree["split_indices"])
    thresholds = np.where(conditions == 0, _BELOW_ZERO, np.nextafter(conditions.astype(float), -np.inf))  # it tests <
    return Tree(
        column, thresholds, children, missing_left, weight * conditions[:, None].astype(float), first_class, sets
    )


def _with_zeros_apart(tree: Tree, varies: NDArray[np.bool_], most_nodes: int) -> Tree:
    """A tree in which a 0 in any column that `varies` goes the way of a missing value, by splits of its own."""
    pending: list[tuple[int, dict[int, tuple[float, float]]]] = [(0, {})]  # a node, and the ranges (low, high] so far
    sources, thresholds, children = [], [], []
    for node, ranges in pending:
        if len(pending) > most_nodes:
            raise Unreadable("its trees are too deep to follow a sparse matrix's zeros through them")
        column, threshold, (left, right) = tree.column[node], tree.threshold[node], tree.children[node]
        while column >= 0 and varies[column]:
            low, high = ranges.get(column, (-np.inf, np.inf))
            if low <= _BELOW_ZERO and high >= 0 and tree.missing_left[node] != (threshold >= 0):
                if low < _BELOW_ZERO or high > 0:
                    threshold, left, right = _BELOW_ZERO if low < _BELOW_ZERO else 0.0, node, node
                    break
                node = left if tree.missing_left[node] else right
            elif low < threshold < high:
                break
            else:
                node = left if high <= threshold else right
            column, threshold, (left, right) = tree.column[node], tree.threshold[node], tree.children[node]
        sources.append(node)
        thresholds.append(threshold)
        children.append((len(pending), len(pending) + 1))
        if column >= 0:
            low, high = ranges.get(column, (-np.inf, np.inf))
            pending += (left, ranges | {column: (low, threshold)}), (right, ranges | {column: (threshold, high)})
    sets = {place: tree.categories[node] for place, node in enumerate(sources) if node in tree.categories}
    splits = tree.column[sources], np.array(thresholds), np.array(children), tree.missing_left[sources]
    return Tree(*splits, tree.values[sources], tree.first_class, sets)


def lightgbm_trees(inputs: Inputs) -> Ensemble:
    booster = inputs.booster
    stored = booster.dump_model()  # with the best rounds only, as it predicts
    if (objective := stored.get("objective", "custom").split()[0]) not in _LIGHTGBM_OBJECTIVES:
        raise Unreadable(f"codim does not know how its objective, {objective}, leads to a label")
    if str(booster.params.get("pred_early_stop")).lower() == "true":
        raise Unreadable("it stops adding up its trees early")
    width = stored["num_tree_per_iteration"]
    trees = [
        _lightgbm_tree(tree["tree_structure"], place % width + (width == 1))
        for place, tree in enumerate(stored["tree_info"])
    ]

    def numbers(given: Any) -> NDArray:
        places = np.flatnonzero(given.dtypes == "category") if is_table(given) else ()
        return _category_codes(given, dict(zip(places, booster.pandas_categorical or (), strict=False)), np.float64)

    return Ensemble(trees, numbers, partial(margins_of, inputs.last))


def _lightgbm_tree(root: dict[str, Any], first_class: int) -> Tree:
    nodes, rows, sets = [root], [], {}
    for place, node in enumerate(nodes):
        if "leaf_const" in node:
            raise Unreadable("its leaves hold linear models")
        if "leaf_value" in node:
            rows.append((-1, 0.0, (0, 0), False, [node["leaf_value"]]))
            continue
        threshold, missing_left = node["threshold"], node["default_left"]
        if node["decision_type"] == "==":
            sets[place], threshold, missing_left = str(threshold).split("||"), 0.0, False
        elif node["missing_type"] == "Zero":
            raise Unreadable("it takes the value 0 for missing")
        elif node["missing_type"] == "None":
            missing_left = threshold >= 0
        if abs(threshold) <= _LIGHTGBM_ZERO:
            threshold = _LIGHTGBM_ZERO if threshold >= 0 else np.nextafter(-_LIGHTGBM_ZERO, -1)
        rows.append((node["split_feature"], threshold, (len(nodes), len(nodes) + 1), missing_left, [0.0]))
        nodes += node["left_child"], node["right_child"]
    column, thresholds, children, missing, values = map(np.array, zip(*rows, strict=True))
    return Tree(column, thresholds, children, missing, values, first_class, sets)


def _category_codes(given: Any, known: dict[Any, list[Any]], dtype: type) -> NDArray:
    """Replace a table's categories with their places among the `known` ones of their column."""
    if is_table(given):
        given = given.copy()
        for place in np.flatnonzero(given.dtypes == "category"):
            column = given.iloc[:, place]
            codes = (column.cat.set_categories(known[place]) if place in known else column).cat.codes
            given.isetitem(place, codes.where(codes >= 0))
    return as_floats(given, dtype)
