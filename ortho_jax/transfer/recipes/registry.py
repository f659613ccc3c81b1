"""Recipes by name."""

from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

from ortho_jax.transfer.recipes import ridge, svm
from ortho_jax.transfer.recipes.recipe import Recipe
from ortho_jax.transfer.recipes.standardized import standard_recipe

RECIPES: dict[str, Recipe] = {
    "default": ridge.RECIPE,
    "svm": svm.SVM,
    "two_svm": svm.TWO_SVM,
    "l1_svm": svm.L1_SVM,
    "knn": standard_recipe(KNeighborsClassifier(), "their five nearest neighbours"),
    "naive_bayes": standard_recipe(GaussianNB(), "Gaussian naive Bayes"),
    "lda": standard_recipe(LinearDiscriminantAnalysis(), "linear discriminant analysis"),
    "tree": standard_recipe(DecisionTreeClassifier(random_state=0), "a decision tree"),
}
