"""`LinearSVC`'s solver, called directly. This is the only use of a private part of scikit-learn.

A nested search makes thousands of tiny fits, and `LinearSVC.fit` checks its arguments for each. Through it,
the two_svm search on 180 x 2048 features takes 1.6 times as long (2.44 against 1.56 CPU-seconds).
A test compares the two bit for bit, and so fails if scikit-learn changes this binding.
"""

import numpy as np
from sklearn.svm import _liblinear

from ortho_jax.transfer.recipes.linear import Linear, score_per_class

_L2_HINGE, _L1_SQUARED_HINGE = 3, 5  # liblinear's numbers for its solvers.
_SEED = np.random.RandomState(0).randint(2**31 - 1)


def fit_svm(features: np.ndarray, labels: np.ndarray, c: float, *, sparse: bool) -> Linear:
    """Returns the model of `LinearSVC(C=c, random_state=0)`: L1 with a squared hinge if `sparse`, else L2 and hinge."""
    _liblinear.set_verbosity_wrap(0)
    solution, _ = _liblinear.train_wrap(
        X=np.ascontiguousarray(features, np.float64),
        Y=labels.astype(np.float64),
        is_sparse=False,
        solver_type=_L1_SQUARED_HINGE if sparse else _L2_HINGE,
        eps=1e-4,
        bias=1.0,
        C=c,
        class_weight=np.ones(labels.max() + 1),
        max_iter=1000,
        random_seed=_SEED,
        epsilon=0.1,
        sample_weight=np.ones(len(labels)),
    )
    return score_per_class(solution[:, :-1].T, solution[:, -1])
