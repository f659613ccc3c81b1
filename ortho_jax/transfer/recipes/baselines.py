"""The other classifiers of Chan 2023, table 3.8."""

from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

from ortho_jax.transfer.recipes.standardized import standard_recipe

KNN = standard_recipe(KNeighborsClassifier(), "their five nearest neighbours")
NAIVE_BAYES = standard_recipe(GaussianNB(), "Gaussian naive Bayes")
LDA = standard_recipe(LinearDiscriminantAnalysis(), "linear discriminant analysis")
TREE = standard_recipe(DecisionTreeClassifier(random_state=0), "a decision tree")
