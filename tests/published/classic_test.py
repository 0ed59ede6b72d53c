"""The ops of ai.onnx.ml, against scikit-learn's own answers or else ONNX Runtime's."""

import numpy as np
import pytest
from files import assert_gradients, assert_runs, build, exported, normal, oracle, trainer_of, typed
from onnx import helper
from sklearn.ensemble import (
    GradientBoostingClassifier,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.svm import SVC, SVR

import benday

ROWS = normal(1, x=(80, 4))["x"]
BATCH = normal(1, x=(11, 4))
NAMES = ["ash", "elm", "oak"]


def ml(op, outputs="y", **attributes):
    lists = {k: v.tolist() if isinstance(v, np.ndarray) else v for k, v in attributes.items()}
    return helper.make_node(op, ["x"], outputs.split(), domain="ai.onnx.ml", **lists)


def run(node):
    return benday.Runner(build([node], BATCH, outputs=" ".join(node.output))).run(BATCH)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = ml.Scaler<offset=[0.5], scale=[2.0]>(h)",
        *(f'y = ml.Normalizer<norm="{norm}">(h)' for norm in ("L1", "L2")),
        'e = Exp(h) y = ml.Normalizer<norm="MAX">(e)',
        "y = ml.Imputer<imputed_value_floats=[7.0], replaced_value_float=0.0>(h)",
        "y = ml.FeatureVectorizer<inputdimensions=[3, 5]>(h, x)",
        *(
            f"""y = ml.LinearRegressor<targets=2, coefficients=[0.5,-1.0,0.25,2.0,0.1,0.3],
                intercepts=[0.2,-0.4], post_transform="{transform}">(h)"""
            for transform in ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO")
        ),
    ],
)
def test_gradients_cross(nodes):
    model = build(f"h = MatMul(x, w) {nodes}", BATCH, normal(w=(4, 3)))
    assert_runs(model, BATCH)
    assert_gradients(model, BATCH, "w")


@pytest.mark.parametrize(
    ("nodes", "x"),
    [
        ("y = ml.Normalizer(x)", np.float32([[0, 0], [-1, -4], [2, -8]])),
        (
            "y = ml.Imputer<imputed_value_int64s=[5, 6], replaced_value_int64=-1>(x)",
            np.int64([[-1, 2], [3, -1]]),
        ),
        (
            'y = ml.OneHotEncoder<cats_strings=["b", "a"]>(x)',
            np.array([["a"], ["c"], ["b"]], object),
        ),
        ("y = ml.OneHotEncoder<cats_int64s=[4, 2]>(x)", np.float32([2, 4, 3])),
        ('y = ml.CategoryMapper<cats_strings=["b", "a"], cats_int64s=[7, 8]>(x)', np.int64([8, 0])),
        (
            'y = ml.CategoryMapper<cats_strings=["b", "a"], cats_int64s=[7, 8]>(x)',
            np.array(["a", ""], object),
        ),
        (
            'y = ml.LabelEncoder<keys_floats=[1.5, 2.0], values_strings=["b", "a"]>(x)',
            np.float32([2, 0, 1.5]),
        ),
        (
            'y = ml.LinearRegressor<coefficients=[0.1], post_transform="PROBIT">(x)',
            np.float32([[1], [7]]),
        ),
    ],
)
def test_encoders_and_corner_cases(nodes, x):
    assert_runs(build(nodes, {"x": x}), {"x": x})


def test_an_unknown_category_can_be_an_error():
    x = typed("i8", x=[3])
    with pytest.raises(benday.Error, match="unknown category"):
        benday.Runner(build("y = ml.OneHotEncoder<cats_int64s=[1], zeros=0>(x)", x)).run(x)


def listed(trees, prefix, weights_of):
    """`weights_of` gives a leaf's weights by target, from its tree's number and its values."""
    nodes, leaves = [], []
    for number, tree in enumerate(each.tree_ for each in trees):
        for i in range(tree.node_count):
            left, right = tree.children_left[i], tree.children_right[i]
            mode = "LEAF" if left < 0 else "BRANCH_LEQ"
            nodes.append((number, i, mode, max(tree.feature[i], 0), tree.threshold[i], left, right))
            if left < 0:
                leaves += [(number, i, *pair) for pair in weights_of(tree.value[i].ravel()).items()]
    fields = ["treeids", "nodeids", "modes", "featureids", "values", "truenodeids", "falsenodeids"]
    names = [f"nodes_{field}" for field in fields]
    names += [f"{prefix}_{field}" for field in ("treeids", "nodeids", "ids", "weights")]
    columns = [*zip(*nodes, strict=True), *zip(*leaves, strict=True)]
    return {name: list(column) for name, column in zip(names, columns, strict=True)}


def test_a_forest_of_two_classes_gives_shares():
    forest = RandomForestClassifier(5, random_state=0).fit(ROWS, ROWS[:, 0] > ROWS[:, 1])
    trees = listed(forest.estimators_, "class", lambda shares: {0: shares[1] / 5})
    got = run(ml("TreeEnsembleClassifier", "label y", classlabels_int64s=[0, 1], **trees))
    np.testing.assert_allclose(got["y"], forest.predict_proba(BATCH["x"]), atol=1e-6)
    assert got["label"].tolist() == forest.predict(BATCH["x"]).tolist()


def test_boosted_trees_give_a_logit():
    boosted = GradientBoostingClassifier(n_estimators=9, init="zero", random_state=0)
    boosted.fit(ROWS, ROWS[:, 0] > ROWS[:, 1])
    trees = listed(boosted.estimators_[:, 0], "class", lambda value: {0: 0.1 * value[0]})
    options = {"classlabels_strings": NAMES[:2], "post_transform": "LOGISTIC"}
    got = run(ml("TreeEnsembleClassifier", "label y", **options, **trees))
    np.testing.assert_allclose(got["y"], boosted.predict_proba(BATCH["x"]), atol=1e-6)


@pytest.mark.parametrize("function", ["SUM", "AVERAGE", "MIN", "MAX"])
def test_regression_trees(function):
    forest = RandomForestRegressor(4, max_depth=4, random_state=0).fit(ROWS, ROWS[:, :2] ** 2)
    trees = listed(forest.estimators_, "target", lambda values: dict(enumerate(values)))
    trees["nodes_missing_value_tracks_true"] = [i % 2 for i in trees["nodes_nodeids"]]
    options = {"n_targets": 2, "aggregate_function": function, "base_values": [0.5, -1.0]}
    batch = {"x": np.where(np.eye(11, 4), np.float32("nan"), BATCH["x"])}
    assert_runs(build([ml("TreeEnsembleRegressor", **options, **trees)], batch), batch)


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("truenodeids", 0, "do not form trees"),
        ("truenodeids", 999, "lacks a child"),
        ("featureids", 4, "feature 4"),
    ],
)
def test_malformed_trees_are_refused(field, value, cause):
    forest = RandomForestRegressor(1, max_depth=2, random_state=0).fit(ROWS, ROWS[:, 0])
    trees = listed(forest.estimators_, "target", lambda values: {0: values[0]})
    trees[f"nodes_{field}"][0] = value
    with pytest.raises(benday.Error, match=cause):
        run(ml("TreeEnsembleRegressor", n_targets=1, **trees))


def vectors_of(machine):
    return {
        "kernel_type": machine.kernel.upper(),
        "kernel_params": [0.3, 0.5, 2.0],
        "support_vectors": machine.support_vectors_.ravel(),
        "coefficients": machine.dual_coef_.ravel(),
        "rho": machine.intercept_,
    }


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid"])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("probabilities", [False, True])
def test_support_vectors(kernel, classes, probabilities):
    options = {"kernel": kernel, "gamma": 0.3, "coef0": 0.5, "degree": 2}
    regressor = SVR(**options).fit(ROWS, ROWS[:, 0] ** 2)
    got = run(ml("SVMRegressor", n_supports=len(regressor.support_), **vectors_of(regressor)))
    np.testing.assert_allclose(got["y"].ravel(), regressor.predict(BATCH["x"]), atol=1e-4)

    machine = SVC(**options).fit(ROWS, ROWS[:, :classes].argmax(1))
    lists = vectors_of(machine) | {"vectors_per_class": machine.n_support_}
    if classes == 2:  # scikit-learn turns LIBSVM's signs round.
        lists |= {name: -lists[name] for name in ("coefficients", "rho")}
    if probabilities:
        pairs = len(machine.intercept_)
        lists |= {"prob_a": [-1.5] * pairs, "prob_b": [0.2] * pairs}
    node = ml("SVMClassifier", "label y", classlabels_strings=NAMES[:classes], **lists)
    assert_runs(build([node], BATCH, outputs="label y"), BATCH)
    assert run(node)["label"].tolist() == [NAMES[i] for i in machine.predict(BATCH["x"])]


def pipeline():
    nodes = f"""hot = ml.OneHotEncoder<cats_strings=["red", "green", "blue"]>(colour)
        h = Concat<axis=1>(x, hot) scores = MatMul(h, w) shares = Softmax(scores)
        y = ml.ZipMap<classlabels_strings={NAMES}>(shares)""".replace("'", '"')
    data = {"x": ROWS, "colour": np.array(["red", "green", "blue", "red"] * 20, object)}
    model = build(nodes, data, normal(w=(7, 3)), any_size=True)
    return model, data, np.array([0, 1, 2, 0] * 20)


def test_a_network_between_strings_and_maps_trains_and_resumes(tmp_path):
    model, data, labels = pipeline()
    expected = [row[NAMES[i]] for row, i in zip(oracle(model, data)["y"], labels, strict=True)]
    data |= {"labels": labels}
    trainer = trainer_of(model, "cross_entropy", lr=1)
    assert trainer.evaluate(data)["loss"] == pytest.approx(-np.log(expected).mean(), rel=1e-5)

    trainer.fit(data, epochs=1, checkpoint=tmp_path / "saved", progress=False)
    copied = data | {"colour": np.array([f"{name}" for name in data["colour"]])}
    trainer = trainer_of(model, "cross_entropy", lr=1)
    trainer.fit(copied, epochs=20, resume=tmp_path / "saved", progress=False)
    del data["labels"]
    for rows in (oracle(exported(trainer, tmp_path), data)["y"], trainer.predict(data)["y"]):
        assert [max(row, key=row.get) for row in rows] == [NAMES[i] for i in labels]


def test_new_classes_replace_the_map():
    model, data, _ = pipeline()
    outputs = trainer_of(model, "cross_entropy", num_classes=5).predict(data)
    assert {name: array.shape for name, array in outputs.items()} == {"shares": (80, 5)}
