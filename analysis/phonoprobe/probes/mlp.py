"""Probes trained with Adam, as in Roll et al. (appendix A.4), with an optional hidden layer."""

from collections.abc import Callable, Iterator

import numpy as np

from phonoprobe.probes.linear import Labels, Matrix, Scaler

LEARNING_RATE = 0.001
BATCH_SIZE = 32
MAX_EPOCHS = 50
EARLY_STOPPING_EPOCHS = 5  # epochs without a lower validation loss; the paper gives no value


def iter_adam_epochs(
    x: Matrix, y: Labels | Matrix, class_count: int, hidden_sizes: tuple[int, ...], seed: int
) -> Iterator[Callable[[Matrix], Matrix]]:
    """After each epoch, yield the function that maps rows to logits or predicted values.

    If `class_count` is 0, `y` has the shape rows × targets and the loss is the squared error.
    """
    from sklearn.neural_network import MLPClassifier, MLPRegressor  # slow to import

    scaler, z = Scaler.fit_transform(x)
    network = (MLPClassifier if class_count else MLPRegressor)(
        hidden_layer_sizes=hidden_sizes,
        alpha=0,
        batch_size=min(BATCH_SIZE, len(x)),
        learning_rate_init=LEARNING_RATE,
        random_state=np.random.RandomState(seed),  # an integer would repeat one shuffle each epoch
    )
    if not class_count:
        std, mean = y.std(axis=0), y.mean(axis=0)
        y = ((y - mean) / np.where(std > 0, std, 1)).squeeze()

    def compute_outputs(rows: Matrix) -> Matrix:
        rows = (rows - scaler.mean) * scaler.scale
        if class_count:
            return np.log(np.maximum(network.predict_proba(rows), 1e-30))
        return network.predict(rows).reshape(len(rows), -1) * std + mean

    for _ in range(MAX_EPOCHS):
        network.partial_fit(z, y, **({"classes": np.arange(class_count)} if class_count else {}))
        yield compute_outputs
