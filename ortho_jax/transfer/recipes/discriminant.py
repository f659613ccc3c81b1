"""From ridge regression's scores to a score for each class.

With three or more classes, regression can leave a class that lies between the others with no case at all.
Linear discriminant analysis of the regression's scores repairs that (Hastie, Buja and Tibshirani 1995).
"""

import numpy as np

from ortho_jax.transfer.recipes.linear import Linear

_CAUTION = 2  # The estimates are trusted only where they depart from the plain rule by this many times their noise.
_TINY = 1e-12


def fit_discriminant(scores: np.ndarray, labels: np.ndarray, corners: np.ndarray) -> Linear:
    """Returns the map from regression scores to class scores, with the classes weighted equally.

    The plain rule picks the nearest corner. It is best if each class's scores lie in a round cloud on the way
    to its corner. The clouds' measured centres and shape are shrunk towards that, the more the noisier they are.

    Args:
      scores: `(rows, classes - 1)`, from models that were not fitted on those rows.
      labels: each row's class.
      corners: `(classes, classes - 1)`; the regression's target for each class, with orthonormal columns.
    """
    num_classes, dimensions = corners.shape
    if num_classes == 2:
        return Linear(corners.T, np.zeros(2))
    sizes = np.bincount(labels)
    centres = np.array([scores[labels == label].mean(0) for label in range(num_classes)])
    residuals = scores - centres[labels]
    covariance = (residuals.T / sizes[labels]) @ residuals / num_classes
    variance = np.trace(covariance) / dimensions + _TINY
    round_covariance = variance * np.eye(dimensions)
    reach = np.sum(centres * corners) / dimensions  # How far, on average, a class gets towards its corner.

    # Both are in units of the noise in one row, as in the James-Stein estimator.
    departure = np.sum((centres - reach * corners) ** 2) / variance
    departure += np.sum((covariance - round_covariance) ** 2) / (2 * variance**2)
    noise = dimensions * (np.sum(1 / sizes) + num_classes / (2 * len(labels)))
    trust = max(0.0, 1 - _CAUTION * noise / (departure + _TINY))

    centres = trust * centres + (1 - trust) * max(reach, 1e-3) * corners
    covariance = trust * covariance + (1.001 - trust) * round_covariance
    weights = np.linalg.solve(covariance, centres.T)
    intercept = -np.sum(centres.T * weights, axis=0) / 2
    scale = np.linalg.norm(corners) / np.linalg.norm(weights)  # So that scores keep the regression's scale.
    return Linear(scale * weights, scale * (intercept - intercept.mean()))
