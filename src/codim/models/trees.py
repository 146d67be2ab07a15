"""One form for decision trees, forests and boosted trees, and the readers of scikit-learn's."""

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from codim.fingerprints import fingerprint
from codim.geometry.points import is_table
from codim.models.model_inputs import kind_of, score_columns
from codim.models.preprocessing import Unreadable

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
