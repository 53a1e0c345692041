"""What a distance is: the built-in metrics, and the means to add your own."""

from nearflow.metrics.checks import check_metric
from nearflow.metrics.custom import compiled, vectorized
from nearflow.metrics.kernels import Kernel
from nearflow.metrics.lookup import BUILT_IN, get
from nearflow.metrics.mahalanobis import estimate_covariance
from nearflow.metrics.metric import Axioms, Metric
from nearflow.metrics.similarities import Similarity, similarity

__all__ = [
    "BUILT_IN",
    "Axioms",
    "Kernel",
    "Metric",
    "Similarity",
    "check_metric",
    "compiled",
    "estimate_covariance",
    "get",
    "similarity",
    "vectorized",
]
