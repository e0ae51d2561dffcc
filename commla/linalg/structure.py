"""What `assume_a` makes of a matrix: which entries count, and how it is factored."""

from scipy.linalg import LinAlgError

from commla.algorithms.lu import lu
from commla.algorithms.reductions import hermitian_norm
from commla.algorithms.solve import Factored
from commla.algorithms.trapezoid import keep_band, mirror_lower
from commla.algorithms.trsm import Triangle
from commla.backend.swaps import order_after
from commla.checks import Call
from commla.layout.grid import GridShape
from commla.linalg.factors import cholesky_factor
from commla.linalg.norms import matrix_norm
from commla.linalg.solves import require_regular
from commla.transfer.view import MatrixView

ALIASES = {
    None: "general",
    "gen": "general",
    "pos": "positive definite",
    "sym": "symmetric",
    "her": "hermitian",
}
BANDS = {  # the diagonals below and above the main one that are read
    "diagonal": (0, 0),
    "tridiagonal": (1, 1),
    "lower triangular": (None, 0),
    "upper triangular": (0, None),
}
MIRRORED = ("symmetric", "hermitian")
NAMES = ("general", "banded", "positive definite", *MIRRORED, *BANDS)


class Structure:
    def __init__(self, name: str, lower: bool) -> None:
        self.name, self.lower = name, lower
        self.is_definite = name == "positive definite"
        self.is_triangular = name.endswith("triangular")
        self.is_mirrored = name in MIRRORED
        self.changes_entries = self.is_mirrored or name in BANDS

    @staticmethod
    def assumed(call: Call, assume_a: str | None, lower: bool) -> "Structure":
        """From a caller's arguments."""
        name = ALIASES.get(assume_a, str(assume_a))
        if name not in NAMES:
            raise ValueError(f"{assume_a!r} is not a recognized matrix structure")
        call.depends_on(assume_a=name, lower=bool(lower))
        return Structure(name, bool(lower))

    def impose(self, A: MatrixView) -> None:
        """Overwrite the entries that are not read with those that the structure implies."""
        if self.name in BANDS:
            keep_band(A, *BANDS[self.name])
        if self.is_mirrored:
            mirror_lower(A if self.lower else A.T, conjugate=self.name == "hermitian")

    def norm(self, A: MatrixView) -> float:
        """The 1-norm."""
        return hermitian_norm(A if self.lower else A.T) if self.is_definite else matrix_norm(A, 1)

    def factor(
        self, A: MatrixView, out: MatrixView | None, overwrite: bool, grid: GridShape | None
    ) -> Factored:
        """Raises LinAlgError if the factors would be singular."""
        if self.is_definite:
            C = cholesky_factor(A, self.lower, out, overwrite, grid)
            return Factored.cholesky(C if self.lower else C.H)
        if self.is_triangular:
            require_regular(triangle := Triangle(A, self.name.startswith("lower")))
            return Factored((triangle,))
        LU, swaps, info = lu(A, out, overwrite, grid)
        if info:
            raise LinAlgError(f"Matrix is singular: pivot {info} is exactly zero.")
        return Factored.lu(LU, order_after(swaps, len(swaps)))
