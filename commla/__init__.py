"""Communication-avoiding distributed dense linear algebra."""

from importlib import import_module
from typing import TYPE_CHECKING

from numpy.linalg import LinAlgError
from scipy.linalg import LinAlgWarning

from commla import collectives
from commla.creation import eye, from_function, from_local, random, scatter, zeros
from commla.drawing import picture
from commla.io import load, save
from commla.io.timeline import save_timeline
from commla.layout.constructors import block_cyclic, blocked
from commla.layout.layout import Layout
from commla.layout.topology import Tier
from commla.linalg.eigen import eigh, eigvalsh
from commla.linalg.exponential import expm
from commla.linalg.factors import (
    CholeskyFactor,
    LUFactor,
    cho_factor,
    cholesky,
    det,
    lu_factor,
    slogdet,
)
from commla.linalg.mixed import SolveReport
from commla.linalg.norms import norm
from commla.linalg.orthogonal import lstsq, qr
from commla.linalg.parts import (
    add_to_diagonal,
    diagonal,
    fill_diagonal,
    mirror,
    trace,
    trace_of_product,
    tril,
    triu,
)
from commla.linalg.products import matmul, redistribute, transform
from commla.linalg.singular import pinv, polar, svd, svdvals
from commla.linalg.solves import cho_solve, lu_solve, solve_triangular
from commla.linalg.structured import (
    matmul_symmetric,
    matmul_triangular,
    rank_2k_update,
    rank_k_update,
    transform_triangle,
)
from commla.linalg.systems import inv, solve
from commla.linalg.truncated_svd import svds
from commla.matrix import DistMatrix
from commla.prediction import Prediction, predict
from commla.runtime.options import options
from commla.runtime.profile import Profile, phase, profile
from commla.runtime.shutdown import abort_on_uncaught_exceptions
from commla.runtime.traffic import Traffic, traffic

__version__ = "0.1.0"

__all__ = [
    "CholeskyFactor",
    "DistMatrix",
    "LUFactor",
    "Layout",
    "LinAlgError",
    "LinAlgWarning",
    "Prediction",
    "Profile",
    "SolveReport",
    "Tier",
    "Traffic",
    "add_to_diagonal",
    "block_cyclic",
    "blocked",
    "cho_factor",
    "cho_solve",
    "cholesky",
    "collectives",
    "det",
    "diagonal",
    "eigh",
    "eigvalsh",
    "expm",
    "eye",
    "fill_diagonal",
    "from_function",
    "from_local",
    "inv",
    "load",
    "lstsq",
    "lu_factor",
    "lu_solve",
    "matmul",
    "matmul_symmetric",
    "matmul_triangular",
    "mirror",
    "norm",
    "options",
    "phase",
    "picture",
    "pinv",
    "polar",
    "predict",
    "profile",
    "qr",
    "random",
    "rank_2k_update",
    "rank_k_update",
    "redistribute",
    "save",
    "save_timeline",
    "scatter",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svds",
    "svdvals",
    "trace",
    "trace_of_product",
    "traffic",
    "transform",
    "transform_triangle",
    "tril",
    "triu",
    "zeros",
]

if TYPE_CHECKING:
    from commla import scalapack as scalapack
else:

    def __getattr__(name):
        if name == "scalapack":  # few scripts need its hundred functions
            return import_module("commla.scalapack")
        raise AttributeError(f"module 'commla' has no attribute {name!r}")


abort_on_uncaught_exceptions()
