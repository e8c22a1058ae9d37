"""Estimators as skl2onnx writes them by default, compared with scikit-learn on examples that calibration never saw."""

import subprocess
from contextlib import suppress

import numpy as np
import onnx
import pytest
from skl2onnx import to_onnx
from skl2onnx.common.data_types import FloatTensorType
from sklearn import compose, datasets, ensemble, impute, linear_model, naive_bayes, neighbors, preprocessing, svm, tree
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline

from drivewatch.codegen import edges, interpreter
from drivewatch.codegen.compiler import Options, compile_graph
from drivewatch.codegen.errors import CheckError, InputError
from drivewatch.codegen.graph import Forest
from drivewatch.codegen.importers import estimator_layers, load_graph
from drivewatch.codegen.importers.onnx_runtime import open_session
from drivewatch.codegen.importers.trees import Trees
from drivewatch.host.deploy.build import build_model
from drivewatch.host.deploy.verify import verify_build

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning", "ignore::FutureWarning")

PLAIN, CLASSES = datasets.make_classification(900, 8, n_informative=5, n_classes=3, class_sep=1.5, random_state=0)
FEATURES = (PLAIN * np.logspace(-2, 2, 8) + np.logspace(0, 3, 8)).astype(np.float32)
"""The features differ in size as a vibration and a speed do."""
TRAIN, TEST = slice(500), slice(500, None)
NAMES, FAULTY = np.array(["healthy", "inner race", "outer race"])[CLASSES], 1 * (CLASSES > 0)
LIFE = 500 + 30 * PLAIN[:, 0] + 10 * PLAIN[:, 3]
TWO_TARGETS = np.column_stack([LIFE, LIFE**2 / 1e7])


def scaled(*steps):
    return make_pipeline(preprocessing.StandardScaler(), *steps)


def mlp(kind, **settings):
    return kind(hidden_layer_sizes=(12,), max_iter=30, random_state=0, **{"learning_rate_init": 0.02} | settings)


def forest(kind=ensemble.RandomForestClassifier, **settings):
    return kind(**{"n_estimators": 10, "random_state": 0} | settings)


BY_COLUMN = compose.make_column_transformer(
    (preprocessing.RobustScaler(), [7, 0, 2]), (preprocessing.MinMaxScaler(), [1, 3, 4, 5])
)
CLASSIFIERS = {
    "logistic": (scaled(linear_model.LogisticRegression()), NAMES),
    "logistic of two classes": (make_pipeline(BY_COLUMN, linear_model.LogisticRegression()), FAULTY),
    "ridge": (scaled(linear_model.RidgeClassifier()), 10 * CLASSES - 5),
    "sgd": (scaled(linear_model.SGDClassifier(loss="log_loss", alpha=0.01, random_state=0)), 1000 * CLASSES),
    "normalized": (scaled(preprocessing.Normalizer(), linear_model.LogisticRegression()), CLASSES),
    "binarized": (scaled(preprocessing.Binarizer(threshold=0.5), linear_model.LogisticRegression()), FAULTY),
    "one against the rest": (scaled(OneVsRestClassifier(linear_model.LogisticRegression())), NAMES),
    "polynomial svm": (scaled(svm.SVC(kernel="poly", degree=2, coef0=1)), FAULTY),
    "mlp": (scaled(mlp(MLPClassifier)), NAMES),
    "mlp of two classes": (scaled(PCA(5), mlp(MLPClassifier, activation="tanh")), FAULTY),
    "linear svm": (scaled(svm.SVC(kernel="linear")), FAULTY),
    "linear svm of three classes": (scaled(svm.SVC(kernel="linear")), NAMES),
    "radial svm": (scaled(svm.SVC()), NAMES),
    "radial svm whose weights cancel": (scaled(svm.SVC(C=1000, gamma=0.01)), NAMES),
    "linear svc": (svm.LinearSVC(), NAMES),
    "neighbours": (scaled(neighbors.KNeighborsClassifier()), NAMES),
    "radial svm with probabilities": (scaled(svm.SVC(probability=True, random_state=0)), FAULTY),
    "naive bayes": (naive_bayes.GaussianNB(), NAMES),
    "naive bayes of two classes": (scaled(naive_bayes.GaussianNB(priors=[0.99, 0.01])), FAULTY),
    "bernoulli naive bayes": (scaled(naive_bayes.BernoulliNB()), CLASSES),
    "tree": (tree.DecisionTreeClassifier(random_state=0), FAULTY),
    "forest": (forest(), NAMES),
    "forest of two classes": (scaled(forest()), FAULTY),
    "extra trees": (
        make_pipeline(impute.SimpleImputer(), SelectKBest(k=5), forest(ensemble.ExtraTreesClassifier)),
        NAMES,
    ),
    "boosted": (forest(ensemble.GradientBoostingClassifier), CLASSES + 1),
    "boosted of two classes": (ensemble.HistGradientBoostingClassifier(max_iter=10), FAULTY),
    "adaboost": (forest(ensemble.AdaBoostClassifier), CLASSES),
    "bagging": (forest(ensemble.BaggingClassifier, n_estimators=5), NAMES),
}
REGRESSORS = {
    "linear": (linear_model.LinearRegression(), LIFE),
    "ridge": (scaled(linear_model.Ridge()), TWO_TARGETS),
    "polynomial": (
        scaled(SelectKBest(f_regression, k=3), preprocessing.PolynomialFeatures(), linear_model.Ridge()),
        LIFE + 9 * PLAIN[:, 1] ** 2,
    ),
    "poisson": (scaled(linear_model.PoissonRegressor()), np.abs(LIFE - 480)),
    "mlp": (scaled(mlp(MLPRegressor, learning_rate_init=0.3)), LIFE),
    "svm": (scaled(svm.SVR(C=30)), LIFE),
    "neighbours": (scaled(neighbors.KNeighborsRegressor(20)), LIFE),
    "tree of whole numbers": (tree.DecisionTreeRegressor(random_state=0), np.rint(10 * LIFE)),
    "forest": (forest(ensemble.RandomForestRegressor), TWO_TARGETS),
    "boosted": (forest(ensemble.GradientBoostingRegressor), LIFE),
}


@pytest.fixture
def load(tmp_path):
    def graph_of(model, examples=FEATURES[TRAIN], **options):
        proto = model if isinstance(model, onnx.ModelProto) else to_onnx(model, examples[:1], **options)
        onnx.save(proto, tmp_path / "model.onnx")
        np.savez(tmp_path / "examples.npz", *(examples.T if len(proto.graph.input) > 1 else [examples]))
        return load_graph(tmp_path / "model.onnx", tmp_path / "examples.npz")

    return graph_of


def answers(graph, features=FEATURES[TEST]):
    """The outputs as firmware would read them, with labels in place of indices."""
    columns = zip(graph.inputs, np.split(features[:, np.newaxis], len(graph.inputs), axis=2), strict=True)
    results = interpreter.run(graph, [edges.quantize(graph, tensor, values) for tensor, values in columns])
    found = []
    for tensor, values in zip(graph.outputs, results, strict=True):
        real, labels = edges.dequantize(graph, tensor, values).squeeze(), graph.labels.get(tensor.name)
        found.append(np.array(labels)[real.astype(int)] if labels else real)
    return found


def same_labels(ours, theirs):
    return np.mean(ours.astype(theirs.dtype) == theirs)


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_classifiers_give_their_labels_and_probabilities(name, load):
    model, labels = CLASSIFIERS[name]
    ours, probabilities = answers(load(model.fit(FEATURES[TRAIN], labels[TRAIN])))
    assert same_labels(ours, model.predict(FEATURES[TEST])) >= (0.97 if name == "polynomial svm" else 0.98)
    if hasattr(model, "predict_proba"):
        assert np.abs(probabilities - model.predict_proba(FEATURES[TEST])).mean() < 0.01


@pytest.mark.parametrize("name", REGRESSORS)
def test_regressors_give_their_values(name, load):
    model, targets = REGRESSORS[name]
    (ours,) = answers(load(model.fit(FEATURES[TRAIN], targets[TRAIN])))
    theirs = model.predict(FEATURES[TEST])
    assert (np.abs(ours - theirs).mean(axis=0) < 0.04 * theirs.std(axis=0)).all()


def test_an_isolation_forest_is_one_layer_and_flags_what_calibration_never_saw(load):
    model = forest(ensemble.IsolationForest).fit(FEATURES[TRAIN])
    graph = load(model, target_opset={"": 17, "ai.onnx.ml": 3})
    assert sum(isinstance(op, Forest) for op in graph.ops) == 1
    mean = FEATURES.mean(axis=0)
    features = np.vstack([FEATURES[TEST], mean + 10 * (FEATURES[TEST] - mean)])
    labels, scores = answers(graph, features)
    assert same_labels(labels, model.predict(features)) >= 0.98
    assert np.abs(scores - model.decision_function(features)).mean() < 0.005


def test_a_one_class_svm_flags_a_fault_in_any_one_feature(load):
    model = scaled(svm.OneClassSVM(nu=0.1)).fit(FEATURES[TRAIN])
    features = np.vstack(
        [FEATURES[TEST], *(FEATURES.mean(axis=0) + k * np.diag(FEATURES.std(axis=0)) for k in (-50, 50))]
    )
    labels, _ = answers(load(model, FEATURES[:100]), features)
    assert same_labels(labels, model.predict(features)) >= 0.98
    assert (labels[-16:] == -1).all()


def test_an_svm_of_ten_classes_gives_its_default_scores_in_few_layers(load):
    features, labels = datasets.make_blobs(900, 8, centers=10, cluster_std=4, random_state=0)
    model = svm.SVC().fit((features := features.astype(np.float32))[TRAIN], labels[TRAIN])
    ours, scores = answers(graph := load(model, features[TRAIN]), features[TEST])
    assert same_labels(ours, model.predict(features[TEST])) >= 0.98
    assert np.abs(scores - model.decision_function(features[TEST])).mean() < 0.05
    assert len(graph.ops) < 12


def test_an_svm_whose_probabilities_take_an_iteration_gives_its_label(load):
    model = scaled(svm.SVC(probability=True, random_state=0)).fit(FEATURES[TRAIN], NAMES[TRAIN])
    (ours,) = answers(graph := load(model))
    assert same_labels(ours, model.predict(FEATURES[TEST])) >= 0.98 and "label alone" in graph.notes[0]


def test_one_hot_categories_stay_apart_or_are_refused(load):
    def fitted(*categories):
        features = np.column_stack([FEATURES, np.resize(categories, 900)]).astype(np.float32)
        columns = compose.make_column_transformer(
            (preprocessing.OneHotEncoder(), [8]), remainder=preprocessing.StandardScaler()
        )
        return make_pipeline(columns, linear_model.Ridge()).fit(features, LIFE + np.resize([0, 90, 30], 900)), features

    model, features = fitted(0, 900, 1500)
    (ours,) = answers(load(model, features[:60]), features[:60])
    assert np.abs(ours - model.predict(features[:60])).mean() < 3
    with pytest.raises(InputError, match="number them from 0"):
        load(*fitted(0, 1499, 1500))


def test_trees_keep_the_thresholds_that_lie_beyond_the_examples(load):
    model = forest().fit(FEATURES[TRAIN], NAMES[TRAIN])
    labels, _ = answers(load(model, FEATURES[TRAIN][CLASSES[TRAIN] == 0]))
    assert same_labels(labels, model.predict(FEATURES[TEST])) >= 0.98


def test_long_tails_saturate_only_if_every_class_is_known_to_survive(load):
    features = np.exp(1.2 * PLAIN).astype(np.float32)
    model = scaled(linear_model.LogisticRegression())
    graph = load(model.fit(features[TRAIN], CLASSES[TRAIN]), features[TRAIN])
    assert "long tails" in graph.notes[0]
    assert same_labels(answers(graph, features[TEST])[0], model.predict(features[TEST])) >= 0.95
    with suppress(CheckError):
        assert not load(model, features[model.predict(features) > 0]).notes


def test_features_of_any_size(load):
    features = (PLAIN * np.logspace(-9, 9, 8)).astype(np.float32)
    model = scaled(linear_model.LogisticRegression()).fit(features[TRAIN], CLASSES[TRAIN])
    assert same_labels(answers(load(model, features[TRAIN]), features[TEST])[0], model.predict(features[TEST])) >= 0.98


@pytest.mark.parametrize("features", [np.exp(3 * PLAIN), np.rint(3 * PLAIN) / 7], ids=["long tails", "few values"])
@pytest.mark.parametrize("sign", [1, -1])
def test_trees_take_every_branch_as_onnxruntime_does(features, sign, load):
    """The targets are noise, so a wrong branch shows. The few examples reach only a part of the leaves."""
    features, scaler = features.astype(np.float32), preprocessing.StandardScaler()
    model = make_pipeline(scaler, forest(ensemble.RandomForestRegressor, n_estimators=8))
    model.fit(features[TRAIN], np.random.default_rng(0).normal(size=500))
    scaler.scale_ *= sign
    graph = load(proto := to_onnx(model, features[:1]), features[:12])
    (ours,), (theirs,) = answers(graph, features), open_session(proto).run(None, {"X": features})
    assert np.abs(ours - theirs.ravel()).max() < 0.6 * graph.feature_scales[graph.outputs[0]].scales


def test_trees_share_their_features_with_other_layers(load):
    members = [("linear", linear_model.LogisticRegression()), ("trees", forest())]
    model = scaled(ensemble.VotingClassifier(members, voting="soft", flatten_transform=False))
    _, probabilities = answers(load(model.fit(FEATURES[TRAIN], CLASSES[TRAIN])))
    assert np.abs(probabilities - model.predict_proba(FEATURES[TEST])).mean() < 0.005


def test_the_check_sees_what_the_training_examples_hide(load):
    """No threshold lies near an example that the tree was fitted to, so those keep their values despite rounding."""
    model = scaled(preprocessing.Normalizer(), tree.DecisionTreeRegressor(random_state=0))
    model.fit(FEATURES[:60], np.random.default_rng(0).normal(size=60))
    with pytest.raises(CheckError, match="of its spread"):
        load(model, FEATURES[:60])


@pytest.mark.parametrize("model", [scaled(linear_model.LogisticRegression()), scaled(forest())])
def test_float64_and_an_input_for_each_column(model, load):
    model = make_pipeline(compose.make_column_transformer(("passthrough", list(range(8)))), model)
    theirs = model.fit(FEATURES[TRAIN], NAMES[TRAIN]).predict(FEATURES[TEST])
    columns = [(f"column{index}", FloatTensorType([None, 1])) for index in range(8)]
    for graph in (load(model, FEATURES[TRAIN].astype(np.float64)), load(to_onnx(model, initial_types=columns))):
        assert same_labels(answers(graph)[0], theirs) >= 0.98


@pytest.mark.parametrize("mode", [b"BRANCH_LEQ", b"BRANCH_LT", b"BRANCH_GT", b"BRANCH_GTE"])
def test_each_comparison_is_read_as_onnxruntime_reads_it(mode):
    counts = np.rint(PLAIN).astype(np.float32)
    proto = to_onnx(forest(ensemble.RandomForestRegressor).fit(counts, LIFE), counts[:1])
    attributes = estimator_layers.attributes_of(node := proto.graph.node[0]) | {"aggregate_function": b"AVERAGE"}
    attributes["nodes_modes"] = [each if each == b"LEAF" else mode for each in attributes["nodes_modes"]]
    attributes["nodes_values"] = np.floor(attributes["nodes_values"]).tolist()
    results = []
    for each in (attributes, Trees.read(attributes).attributes()):
        node.CopyFrom(onnx.helper.make_node(node.op_type, node.input, node.output, domain=node.domain, **each))
        results += open_session(proto).run(None, {"X": counts})
    np.testing.assert_allclose(*results, rtol=1e-5)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (neighbors.KNeighborsClassifier(weights="distance"), "default weights and metric"),
        (neighbors.KNeighborsClassifier(p=1), "default weights and metric"),
        (forest(ensemble.AdaBoostRegressor), "weighted median"),
        (preprocessing.Normalizer("max"), "use the norm l1 or l2"),
        (KMeans(2), "centres of clusters"),
        (svm.OneClassSVM(kernel="poly"), "kernel='rbf'"),
        (scaled(PCA(3), svm.OneClassSVM()), "only scalers before it"),
        (ensemble.BaggingClassifier(svm.SVC(probability=True), 2, random_state=0), "probability=False"),
        (make_pipeline(impute.SimpleImputer(missing_values=-1.0), forest()), "special number"),
        (make_pipeline(preprocessing.OrdinalEncoder(), forest()), "encodes categories"),
    ],
)
def test_a_refusal_gives_its_reason(model, reason, load):
    counts = np.rint(PLAIN[:60]).astype(np.float32)
    with pytest.raises(InputError, match=reason):
        load(model.fit(counts, CLASSES[:60]), counts)


@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [
        ("nodes_truenodeids", 0, "do not form trees"),
        ("nodes_falsenodeids", 9999, "a node that it does not have"),
        ("nodes_featureids", 8, "outside the shape"),
        ("class_ids", 3, "malformed"),
    ],
)
def test_damaged_trees_are_refused(name, value, reason, load):
    proto = to_onnx(forest().fit(FEATURES, CLASSES), FEATURES[:1])
    next(each for each in proto.graph.node[0].attribute if each.name == name).ints[0] = value
    with pytest.raises(InputError, match=reason):
        load(proto)


def test_a_misread_operator_is_caught(load, monkeypatch):
    monkeypatch.setitem(estimator_layers._LAYERS, "Scaler", lambda _, __, x: x)
    with pytest.raises(CheckError, match="not read as onnxruntime reads it"):
        load(scaled(forest()).fit(FEATURES, CLASSES))


def test_the_header_gives_the_labels_as_text(load, tmp_path):
    labels = ['"*/\n#error ??/', "100 %s \\", "Überlast"]
    graph = load(forest().fit(FEATURES, np.array(labels)[CLASSES]))
    (tmp_path / "net.h").write_text(compile_graph(graph, Options()).files["net.h"])
    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\n#include "net.h"\nstatic const char *const labels[] = NET_OUTPUT0_LABELS;\n'
        'int main(void) { for (int i = 0; i < NET_OUTPUT0_CLASSES; i++) printf("%s|", labels[i]); }\n'
    )
    subprocess.run(
        ["gcc", "-std=c99", "-Wall", "-Werror", "main.c", "-o", "main"], cwd=tmp_path, check=True, timeout=60
    )
    printed = subprocess.run([tmp_path / "main"], capture_output=True, check=True, timeout=20).stdout
    assert printed.decode().split("|") == [*labels, ""]


def test_trees_and_neighbours_build_and_verify(load, tmp_path, qemu):
    members = [("trees", forest()), ("neighbours", neighbors.KNeighborsClassifier())]
    load(
        ensemble.VotingClassifier(members, voting="soft", flatten_transform=False).fit(FEATURES[:60], CLASSES[:60] + 1)
    )
    build_model(tmp_path / "model.onnx", tmp_path / "out", calibrate=tmp_path / "examples.npz", count=False)
    np.save(tmp_path / "three.npy", FEATURES[:3])
    assert not verify_build(tmp_path / "out", on="qemu", data=tmp_path)["failures"]
