"""Reference implementations of the fairness study's measures, on scikit-learn and SciPy."""

import numpy as np
from scipy import stats
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler


def fit_probe(x, y, strength):
    solver = LogisticRegression(C=1 / strength, tol=1e-8, max_iter=5000)
    return make_pipeline(StandardScaler(), solver).fit(x.astype(float), y)


def compute_macro_f1(y_true, y_pred):
    return f1_score(y_true, y_pred, labels=np.unique(y_true), average="macro", zero_division=0)


def find_inliers(x, y, z):
    is_inlier = np.ones(len(y), bool)
    for phoneme in np.unique(y):
        rows = x[y == phoneme].astype(float)
        if len(rows) > 2:
            is_inlier[y == phoneme] = stats.zscore(np.linalg.norm(rows - rows.mean(0), axis=1)) <= z
    return is_inlier


def compute_knn_distances(x, y, k, variance_kept):
    """Return each phoneme's mean squared distance to the `k` nearest tokens, and to the mean."""
    scaled = StandardScaler().fit_transform(x.astype(float))
    scores = PCA(variance_kept, svd_solver="full").fit_transform(scaled)
    rows = []
    for phoneme in np.unique(y):
        phoneme_scores = scores[y == phoneme]
        nearest = NearestNeighbors(n_neighbors=k).fit(phoneme_scores).kneighbors()[0]
        rows.append(
            ((nearest**2).mean(), ((phoneme_scores - phoneme_scores.mean(0)) ** 2).sum(1).mean())
        )
    return np.array(rows)
