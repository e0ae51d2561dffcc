"""The table of routines, from which both the Python functions and the drop-in library are made.

A row lists a routine's arguments in ScaLAPACK's order:

    A(m,k)      the arguments a, ia, ja and desca of a submatrix; `order` is m or n, by `side`
    A(m,k)^x    the same, with that shape after the transposition that x is or names
    *           marks what the routine writes to
    trans:NT    an option that takes fewer letters than usual; `any` takes all
    beta:real   a scalar that is real in a complex routine too
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from commla.scalapack import auxiliary, lapack, pblas

# fmt: off
TABLE: list[tuple[str, str, Callable[..., Any], str]] = [
    ("sdcz", "gemm", pblas.gemm,
     "transa transb m n k alpha A(m,k)^transa B(k,n)^transb beta *C(m,n)"),
    ("sdcz", "symm", pblas.symm, "side uplo m n alpha A(order,order) B(m,n) beta *C(m,n)"),
    ("cz", "hemm", pblas.symm, "side uplo m n alpha A(order,order) B(m,n) beta *C(m,n)"),
    ("sd", "syrk", pblas.syrk, "uplo trans n k alpha A(n,k)^trans beta *C(n,n)"),
    ("cz", "syrk", pblas.syrk, "uplo trans:NT n k alpha A(n,k)^trans beta *C(n,n)"),
    ("cz", "herk", pblas.syrk, "uplo trans:NC n k alpha:real A(n,k)^trans beta:real *C(n,n)"),
    ("sd", "syr2k", pblas.syr2k, "uplo trans n k alpha A(n,k)^trans B(n,k)^trans beta *C(n,n)"),
    ("cz", "syr2k", pblas.syr2k, "uplo trans:NT n k alpha A(n,k)^trans B(n,k)^trans beta *C(n,n)"),
    ("cz", "her2k", pblas.syr2k,
     "uplo trans:NC n k alpha A(n,k)^trans B(n,k)^trans beta:real *C(n,n)"),
    ("sdcz", "trmm", pblas.trmm, "side uplo transa diag m n alpha A(order,order)^transa *B(m,n)"),
    ("sdcz", "trsm", pblas.trsm, "side uplo transa diag m n alpha A(order,order)^transa *B(m,n)"),
    ("sdcz", "geadd", pblas.geadd, "trans m n alpha A(m,n)^trans beta *C(m,n)"),
    ("sdcz", "tradd", pblas.tradd, "uplo trans m n alpha A(m,n)^trans beta *C(m,n)"),
    ("sd", "tran", pblas.geadd, "m n alpha A(m,n)^T beta *C(m,n)"),
    ("cz", "tranu", pblas.geadd, "m n alpha A(m,n)^T beta *C(m,n)"),
    ("cz", "tranc", pblas.geadd, "m n alpha A(m,n)^C beta *C(m,n)"),
    ("sdcz", "gemr2d", auxiliary.gemr2d, "m n A(m,n) *B(m,n) ictxt"),
    ("sdcz", "trmr2d", auxiliary.trmr2d, "uplo diag m n A(m,n) *B(m,n) ictxt"),
    ("sdcz", "lacpy", auxiliary.lacpy, "uplo:any m n A(m,n) *B(m,n)"),
    ("sdcz", "laset", auxiliary.laset, "uplo:any m n alpha beta *A(m,n)"),
    ("sdcz", "lange", auxiliary.lange, "norm m n A(m,n) work"),
    ("sdcz", "potrf", lapack.potrf, "uplo n *A(n,n) info"),
    ("sdcz", "potrs", lapack.potrs, "uplo n nrhs A(n,n) *B(n,nrhs) info"),
    ("sdcz", "posv", lapack.posv, "uplo n nrhs *A(n,n) *B(n,nrhs) info"),
    ("sdcz", "potri", lapack.potri, "uplo n *A(n,n) info"),
    ("sdcz", "getrf", lapack.getrf, "m n *A(m,n) *ipiv info"),
    ("sdcz", "getrs", lapack.getrs, "trans n nrhs A(n,n)^trans ipiv *B(n,nrhs) info"),
    ("sdcz", "gesv", lapack.gesv, "n nrhs *A(n,n) *ipiv *B(n,nrhs) info"),
    ("sdcz", "getri", lapack.getri, "n *A(n,n) ipiv work lwork iwork liwork info"),
    ("sdcz", "trtri", lapack.trtri, "uplo diag n *A(n,n) info"),
    ("sdcz", "trtrs", lapack.trtrs, "uplo trans diag n nrhs A(n,n)^trans *B(n,nrhs) info"),
]
# fmt: on

LOCAL = ("lacpy", "laset")  # ScaLAPACK's never communicate, so only some ranks may be calling
WITHOUT_STEPS = (*LOCAL, "geadd", "tran", "tranu", "tranc", "gemr2d", "lange")  # need no panels
DTYPES = {"s": "float32", "d": "float64", "c": "complex64", "z": "complex128"}
LETTERS = {"side": "LR", "uplo": "UL", "diag": "NU", "norm": "M1OIFE"} | dict.fromkeys(
    ("trans", "transa", "transb"), "NTC"
)
KINDS = {
    **dict.fromkeys(LETTERS, "letter"),
    **dict.fromkeys(("m", "n", "k", "nrhs"), "size"),
    **dict.fromkeys(("alpha", "beta"), "scalar"),
    **dict.fromkeys(("ictxt", "lwork", "liwork"), "integer"),
    **dict.fromkeys(("ipiv", "iwork"), "integers"),
    "work": "array",
    "info": "info",
}

_WORD = re.compile(r"(\*?)(\w+)(?::(\w+))?(?:\((\w+),(\w+)\))?(?:\^(\w+))?")


class Parameter(NamedTuple):
    name: str
    kind: str  # one of KINDS' values, or "descriptor"
    restriction: str = ""  # what follows the colon
    written: bool = False


class Operand(NamedTuple):
    name: str
    sizes: tuple[str, str]
    trans: str  # a letter, or the option that holds one
    written: bool

    def transposition(self, options: dict[str, Any]) -> str:
        return options.get(self.trans, self.trans)

    def stored_sizes(self, options: dict[str, Any]) -> list[str]:
        """The names of its numbers of rows and columns, before any transposition."""
        order = "m" if options.get("side") == "L" else "n"
        sizes = [order if size == "order" else size for size in self.sizes]
        return sizes if self.transposition(options) == "N" else sizes[::-1]


@dataclass(frozen=True)
class Routine:
    prefix: str
    stem: str
    translation: Callable[..., Any]
    parameters: dict[str, Parameter]
    operands: list[Operand]

    @cached_property
    def name(self) -> str:
        return f"p{self.prefix}{self.stem}"

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(DTYPES[self.prefix])

    @cached_property
    def wanted(self) -> list[str]:
        """The names of the values that the translation takes."""
        return list(inspect.signature(self.translation).parameters)

    @cached_property
    def letters(self) -> int:
        """How many of its arguments are strings."""
        return sum(parameter.kind == "letter" for parameter in self.parameters.values())

    def position(self, name: str) -> int:
        """Counted from one, as in a negative `info`."""
        return list(self.parameters).index(name) + 1


def _routines() -> Iterator[Routine]:
    for prefixes, stem, translation, words in TABLE:
        parameters: list[Parameter] = []
        operands = []
        for star, name, restriction, rows, cols, trans in _WORD.findall(words):
            if rows:
                x = name.lower()
                operands.append(Operand(x, (rows, cols), trans or "N", bool(star)))
                kinds = {x: "array", f"i{x}": "integer", f"j{x}": "integer"}
                parameters += map(Parameter, [*kinds, f"desc{x}"], [*kinds.values(), "descriptor"])
            else:
                parameters.append(Parameter(name, KINDS[name], restriction, bool(star)))
        for prefix in prefixes:
            yield Routine(prefix, stem, translation, {p.name: p for p in parameters}, operands)


ROUTINES = {routine.name: routine for routine in _routines()}
