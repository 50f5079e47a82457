"""What each of the library's kernels is meant to compute, a module for each family."""

from nnwkit.fuzz.library.contracts import (
    attention,
    convolution,
    dense,
    graphs,
    helpers,
    masked_attention,
    multi_window,
    normalization,
    recurrent,
    retrieval,
    risk,
    sampling,
    scenarios,
    series,
    spectra,
)
from nnwkit.fuzz.library.registry import Contracts

CONTRACTS = Contracts(
    {
        **attention.CONTRACTS,
        **convolution.CONTRACTS,
        **dense.CONTRACTS,
        **graphs.CONTRACTS,
        **helpers.CONTRACTS,
        **masked_attention.CONTRACTS,
        **multi_window.CONTRACTS,
        **normalization.CONTRACTS,
        **recurrent.CONTRACTS,
        **retrieval.CONTRACTS,
        **risk.CONTRACTS,
        **sampling.CONTRACTS,
        **scenarios.CONTRACTS,
        **series.CONTRACTS,
        **spectra.CONTRACTS,
    }
)
