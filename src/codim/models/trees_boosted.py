"""Read the trees of XGBoost and LightGBM."""

import json
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from codim.geometry.points import is_table
from codim.models.model_inputs import Inputs, category_names, margins_of
from codim.models.preprocessing import Unreadable
from codim.models.trees import Ensemble, Tree, as_floats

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
