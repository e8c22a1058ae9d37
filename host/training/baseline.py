"""A plain classifier on the same split, to show what the network adds."""

import numpy as np
from numpy.typing import NDArray
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from drivewatch.host.recipe import Recipe
from drivewatch.host.training.features import Features

MAX_COMPONENTS = 64


def baseline_verdicts(recipe: Recipe, training: Features, test: Features) -> NDArray[np.int64]:
    """[records, heads], from linear discriminants on the leading principal components, in float."""
    features, classes = training.baseline[training.accepted], training.classes[training.accepted]
    pca = PCA(min(MAX_COMPONENTS, *features.shape), random_state=recipe.seed).fit(features)
    known, unknown = pca.transform(features), pca.transform(test.baseline)
    return np.stack([LinearDiscriminantAnalysis().fit(known, head).predict(unknown) for head in classes.T], axis=1)
