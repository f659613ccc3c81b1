"""What a network's features and kernels look like, as numbers."""

from ortho_jax.analysis.distributions import class_densities, effective_rank
from ortho_jax.analysis.run import Analysis, analyze
from ortho_jax.analysis.similarity import feature_similarity, map_correlations
from ortho_jax.analysis.spectra import layer_spectra, singular_values

__all__ = [
    "Analysis",
    "analyze",
    "class_densities",
    "effective_rank",
    "feature_similarity",
    "layer_spectra",
    "map_correlations",
    "singular_values",
]
