"""Compile scikit-learn's estimators, and compare their int8 results with its own. See docs/results.md.

    python benchmarks/estimators.py

Each is trained and calibrated on two thirds of a data set that comes with scikit-learn, and compared on the rest.
"""

import warnings
from typing import Any

import numpy as np
import onnx
from skl2onnx import to_onnx
from sklearn import datasets, ensemble, linear_model, neural_network, svm, tree
from sklearn.base import is_classifier
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from drivewatch.codegen import edges, interpreter
from drivewatch.codegen.errors import CheckError
from drivewatch.codegen.importers import load_graph
from drivewatch.hil.process import scratch_folder
from drivewatch.host.reports.tables import markdown_table

SETS = {
    "Breast cancer": datasets.load_breast_cancer(return_X_y=True),
    "Wine": datasets.load_wine(return_X_y=True),
    "Digits": datasets.load_digits(return_X_y=True),
}
CLASSIFIERS = {
    "Logistic regression": linear_model.LogisticRegression(),
    "MLP, 32 hidden units": neural_network.MLPClassifier((32,), learning_rate_init=0.01, random_state=0),
    "Radial SVM": svm.SVC(),
    "Decision tree": tree.DecisionTreeClassifier(random_state=0),
    "Random forest, 100 trees": ensemble.RandomForestClassifier(random_state=0),
    "Histogram boosting, 30 rounds": ensemble.HistGradientBoostingClassifier(max_iter=30),
}
REGRESSION_SETS = {
    "Diabetes": datasets.load_diabetes(return_X_y=True),
    "Friedman 1": datasets.make_friedman1(random_state=0, n_samples=1500, noise=1),
}
REGRESSORS = {
    "Decision tree": tree.DecisionTreeRegressor(random_state=0),
    "Random forest, 100 trees": ensemble.RandomForestRegressor(random_state=0),
    "Gradient boosting, 100 rounds": ensemble.GradientBoostingRegressor(random_state=0),
}


def compared(model: Any, features: np.ndarray, labels: np.ndarray) -> str:
    train, test, known, _ = train_test_split(features.astype(np.float32), labels, test_size=1 / 3, random_state=0)
    pipeline = make_pipeline(StandardScaler(), model).fit(train, known)
    with scratch_folder() as folder:
        onnx.save(to_onnx(pipeline, train[:1]), folder / "model.onnx")
        np.save(folder / "examples.npy", train)
        try:
            graph = load_graph(folder / "model.onnx", folder / "examples.npy")
        except CheckError:
            return "refused"
    first, *_ = interpreter.run(graph, [edges.quantize(graph, graph.inputs[0], test[:, np.newaxis])])
    ours, theirs = edges.dequantize(graph, graph.outputs[0], first).ravel(), pipeline.predict(test)
    if is_classifier(model):
        return f"{np.sum(ours == theirs)} of {len(test)}"
    return f"{100 * np.sqrt(np.mean((ours - theirs) ** 2)) / theirs.std():.1f} %"


if __name__ == "__main__":
    warnings.simplefilter("ignore", FutureWarning)
    for kind, models, sets in [("Classifier", CLASSIFIERS, SETS), ("Regressor", REGRESSORS, REGRESSION_SETS)]:
        rows = [[name, *(compared(model, *each) for each in sets.values())] for name, model in models.items()]
        print(markdown_table([kind, *sets], rows), end="\n\n")
