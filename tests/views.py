"""Transposing and conjugating so that a DistMatrix gives a view, which its `conj()` does not."""

import commla


def adjoint(x):
    return x.H if isinstance(x, commla.DistMatrix) else x.conj().T


OPS = {"N": lambda x: x, "T": lambda x: x.T, "C": lambda x: adjoint(x).T, "H": adjoint}
