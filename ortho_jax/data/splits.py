"""Folds and held-out sets that never separate a patient's images."""

from collections.abc import Sequence

import numpy as np

from ortho_jax.errors import InputError


def link(id_lists: Sequence[Sequence[str]]) -> np.ndarray:
    """Numbers examples so that any two that share an id of any kind get the same number.

    >>> link([["a", "a", "b", "c"], ["", "x", "x", ""]]).tolist()
    [0, 0, 0, 1]
    """
    from scipy.sparse import coo_array, csgraph

    count = len(id_lists[0])
    edges = []
    for ids in id_lists:
        first: dict[str, int] = {}
        edges += [(index, first.setdefault(key, index)) for index, key in enumerate(ids) if key]
    graph = coo_array((np.ones(len(edges)), np.reshape(edges, (-1, 2)).T), shape=(count, count))
    return csgraph.connected_components(graph, directed=False)[1]


def units_per_class(labels: np.ndarray, units: np.ndarray, num_classes: int) -> np.ndarray:
    """Counts, for each class, the units that have a case of it."""
    return np.bincount(np.unique(np.stack([labels, units]), axis=1)[0], minlength=num_classes)


def assign_folds(labels: np.ndarray, units: np.ndarray, num_folds: int, seed: int) -> np.ndarray:
    """Each example's fold: stratified by label, with every unit whole.

    Units are dealt, largest first, to the fold that holds least of their classes. Unlike
    scikit-learn's `StratifiedGroupKFold`, this takes well under a second for 50,000 units.
    """
    units = np.unique(units, return_inverse=True)[1]
    if not 2 <= num_folds <= units.max() + 1:
        raise InputError(f"{units.max() + 1} patients cannot be split into {num_folds} folds.")
    shares = np.zeros((units.max() + 1, labels.max() + 1), np.float32)
    np.add.at(shares, (units, labels), 1)
    sizes = shares.sum(1)
    shares /= np.maximum(shares.sum(0), 1)
    order = np.random.default_rng(seed).permutation(len(shares))
    held, held_sizes = np.zeros((num_folds, shares.shape[1])), np.zeros(num_folds)
    fold_of_unit = np.empty(len(shares), int)
    for unit in order[np.argsort(-sizes[order], kind="stable")]:
        fold = fold_of_unit[unit] = np.lexsort((held_sizes, held @ shares[unit]))[0]
        held[fold] += shares[unit]
        held_sizes[fold] += sizes[unit]
    return fold_of_unit[units]


def unseen(units: np.ndarray, candidates: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Those of the indices `candidates` that share no unit with the indices `seen`."""
    return candidates[~np.isin(units[candidates], units[seen])]
