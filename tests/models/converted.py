"""scikit-learn's models as ONNX graphs, with the operators and the outputs that converters give them."""

import numpy as np
from onnx import TensorProto, defs, helper, numpy_helper

ML = "ai.onnx.ml"


def node(operator, inputs, outputs, **attributes):
    domain = ML if defs.has(operator, ML) else ""
    return helper.make_node(operator, inputs.split(), outputs.split(), domain=domain, **attributes)


def column(name, kind=TensorProto.FLOAT, width=1):
    return helper.make_tensor_value_info(name, kind, [None, width])


def model_of(nodes, inputs, outputs, **constants):
    weights = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    operators = [helper.make_opsetid("", 21), helper.make_opsetid(ML, 1)]
    graph = helper.make_graph(nodes, "converted", inputs, outputs, weights)
    return helper.make_model(graph, opset_imports=operators, ir_version=10)


def _linear(estimator, names):
    weights = {"coefficients": estimator.coef_.ravel().tolist(), "intercepts": estimator.intercept_.tolist()}
    return [node("LinearClassifier", "X", "label shares", post_transform="SOFTMAX", **names, **weights)], {}


def _forest(estimator, names):
    splits, leaves = [], []
    for number, tree in enumerate(member.tree_ for member in estimator.estimators_):
        for place, (left, right) in enumerate(zip(tree.children_left, tree.children_right, strict=True)):
            test = ("BRANCH_LEQ", tree.feature[place], left, right) if left > 0 else ("LEAF", 0, 0, 0)
            splits.append((number, place, tree.threshold[place], *test))
            shares = tree.value[place, 0] / len(estimator.estimators_) if left < 0 else ()
            leaves += [(number, place, *pair) for pair in enumerate(shares)]
    of_splits = "treeids", "nodeids", "values", "modes", "featureids", "truenodeids", "falsenodeids"
    keys = [*(f"nodes_{key}" for key in of_splits), "class_treeids", "class_nodeids", "class_ids", "class_weights"]
    columns = dict(zip(keys, [*zip(*splits, strict=True), *zip(*leaves, strict=True)], strict=True))
    return [node("TreeEnsembleClassifier", "X", "label shares", **names, **columns)], {}


def _perceptron(estimator, names):
    (w1, w2), (b1, b2) = estimator.coefs_, estimator.intercepts_
    nodes = [
        *(node("MatMul", "X w1", "a"), node("Add", "a b1", "b"), node("Relu", "b", "hidden")),
        *(node("MatMul", "hidden w2", "c"), node("Add", "c b2", "logits"), node("Softmax", "logits", "shares")),
        node("ArgMax", "shares", "place", axis=1),
        node("ArrayFeatureExtractor", "classes place", "names"),
        node("Reshape", "names flat", "label"),
    ]
    return nodes, {"w1": w1, "b1": b1[None], "w2": w2, "b2": b2[None], "classes": estimator.classes_, "flat": [-1]}


def classifier(estimator, zipmap=True, inputs=None, front=(), **constants):
    """The nodes in `front` lead from the `inputs` to the estimator's own input, X."""
    names = {"classlabels_strings": estimator.classes_.tolist()}
    convert = {"LogisticRegression": _linear, "RandomForestClassifier": _forest, "MLPClassifier": _perceptron}
    nodes, weights = convert[type(estimator).__name__](estimator, names)
    scores = column("shares", width=len(estimator.classes_))
    if zipmap:
        nodes.append(node("ZipMap", "shares", "output_probability", **names))
        by_name = helper.make_map_type_proto(TensorProto.STRING, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
        scores = helper.make_value_info("output_probability", helper.make_sequence_type_proto(by_name))
    outputs = [helper.make_tensor_value_info("label", TensorProto.STRING, [None]), scores]
    inputs = inputs or [column("X", width=estimator.n_features_in_)]
    return model_of([*front, *nodes], inputs, outputs, **weights, **constants)
