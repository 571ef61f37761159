"""Fits a linear model by gradient descent. A loop over a framework's data loader reports in the same way."""

import numpy as np

from earpy import app

random = np.random.default_rng(0)
truth, weights = random.normal(size=256), np.zeros(256)
batches = [random.normal(size=(512, 256)) for _ in range(50)]

for _ in range(40):
    with app.phase("train", needs="memory"):
        for batch in app.track(batches):
            weights -= 0.1 * batch.T @ (batch @ (weights - truth)) / len(batch)
print(f"error {np.abs(weights - truth).max():.3f}")
