"""Recipes by name. Each is imported only when it is used, as scikit-learn's estimators are slow to import."""

import pkgutil
from collections.abc import Iterator, Mapping

from ortho_jax.transfer.recipes.recipe import Recipe

# Where in this package each recipe lies, as "module:name".
_PLACES = {
    "default": "ridge:RECIPE",
    "svm": "svm:SVM",
    "two_svm": "svm:TWO_SVM",
    "l1_svm": "svm:L1_SVM",
    "knn": "baselines:KNN",
    "naive_bayes": "baselines:NAIVE_BAYES",
    "lda": "baselines:LDA",
    "tree": "baselines:TREE",
}


class _Recipes(Mapping[str, Recipe]):
    def __getitem__(self, name: str) -> Recipe:
        return pkgutil.resolve_name(f"{__package__}.{_PLACES[name]}")

    def __iter__(self) -> Iterator[str]:
        return iter(_PLACES)

    def __len__(self) -> int:
        return len(_PLACES)


RECIPES: Mapping[str, Recipe] = _Recipes()
