"""Turn the options that describe a metric into the metric."""

import os
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from nearflow import metrics
from nearflow.connectors.memory import reference_chunks
from nearflow.errors import UsageError
from nearflow.formats import read_matrix
from nearflow.options import Options
from nearflow.stream.decode import Decoder
from nearflow.stream.events import OBSERVE, UPSERT
from nearflow.stream.packing import Packing
from nearflow.vectors import Array


def with_metric(options: Options) -> Options:
    """The options with a `Metric` as `metric`, and a matrix or None as `covariance`."""
    if isinstance(options.reference, Iterator):  # An estimate would use it up.
        options = replace(options, reference=list(options.reference))
    metric, covariance = options.metric, options.covariance
    if isinstance(covariance, str | os.PathLike):
        covariance = read_matrix(os.fspath(covariance))
    elif covariance is None and metric == "mahalanobis" and options.vectors == "dense":
        if options.reference is None or (isinstance(options.reference, str) and options.reference == "-"):
            raise UsageError("mahalanobis needs --covariance, or a --reference file to estimate it from")
        covariance = metrics.estimate_covariance(_written(options))
    if not isinstance(metric, metrics.Metric):
        metric = metrics.get(metric, p=options.p, covariance=covariance)
    metric.require(options.vectors)
    if options.dim and metric.dim and options.dim != metric.dim:
        raise UsageError(f"--dim is {options.dim}, but the covariance matrix is for {metric.dim} values")
    return replace(options, metric=metric, covariance=None if covariance is None else np.asarray(covariance, float))


def _written(options: Options) -> Iterator[Array]:
    """The vectors that the reference writes."""
    decoder, dim = Decoder(replace(options, metric=metrics.get("euclidean"))), options.dim
    for chunk in reference_chunks(options, 4096):
        writes = [event for part in decoder.decode(chunk).events for event in part if event.op in (UPSERT, OBSERVE)]
        dim = dim or (writes[0].size if writes else None)
        if packed := [event.vector for event in writes if event.size == dim]:
            yield np.asarray(Packing(options.vectors, options.dtype).unpack(packed, dim))
