"""Cholesky orthonormalisation of wave functions, in the arrays of the simulation that owns them.

A plane-wave code gives each rank an uneven slab of the coefficients of every band. Only matrices
of bands by bands need to move.
"""

import numpy as np
import scipy.linalg
from common import array_module, check, command_line, say, say_peak_memory, world

import commla


def coefficients(waves, bands):
    """Chirps on a common background, so that all bands overlap."""
    return 0.3 + np.exp(1j * np.outer(np.sqrt(2) * waves**2 % (2 * np.pi), np.arange(1, bands + 1)))


def orthonormalize(psi):
    """psi = psi U^-1 in place, where U^H U = psi^H psi."""
    U = commla.cholesky(psi.H @ psi, overwrite_a=True)
    commla.solve_triangular(U, psi.T, trans="T", out=psi.T)


def main():
    parser = command_line(__doc__, 50_000, "plane waves")
    parser.add_argument("--bands", type=int, default=128)
    args = parser.parse_args()

    # The simulation's side: its own slabs, in its own array.
    shares = np.cumsum([0, *(4 + np.arange(world.size) % 3)])
    splits = shares * args.size // shares[-1]
    mine = np.arange(*splits[world.rank : world.rank + 2])
    local = array_module(args.device).asarray(coefficients(mine, args.bands))

    layout = commla.blocked(splits, [0, args.bands], np.arange(world.size)[:, None])
    psi = commla.from_local(local, layout, device=args.device)
    with commla.profile() as profile:
        orthonormalize(psi)
    say(f"{commla.picture(psi)}\n\n{profile}\n")
    say_peak_memory()

    def reference():
        q, r = scipy.linalg.qr(coefficients(np.arange(args.size), args.bands), mode="economic")
        return [q * np.sign(r.diagonal())]

    if args.check:
        result = commla.from_local(local, layout, device=args.device)  # the simulation's array
        check("SciPy's QR", reference, 1e-10, psi=result)


if __name__ == "__main__":
    main()
