"""The RPA correlation energy of a chain of water molecules, from density-fitted integrals.

E = 1/2π ∫ log det(1 + Π(ω)) - tr Π(ω) dω, where Π = B χ(ω) B^T sums over every pair of an
occupied and a virtual orbital: a product with a long inner dimension.
"""

import numpy as np
from common import array_module, command_line, on_root, require, say, say_peak_memory, world
from pyscf import df, gto, scf

import commla

BASIS, FITTING_BASIS = "cc-pvdz", "cc-pvdz-ri"
WATER = [("O", 0, 0), ("H", 0.757, 0.587), ("H", -0.757, 0.587)]  # ångström
FREQUENCIES = 40


def water_chain(count):
    atoms = [(name, (x, y, 3.0 * i)) for i in range(count) for name, x, y in WATER]
    return gto.M(atom=atoms, basis=BASIS, verbose=0)


def fitted_integrals(molecule, occupied, virtual, device):
    """B = L^-1 (P|ia), where L L^T = (P|Q). Each rank evaluates its own run of shells P."""
    fitting = df.make_auxmol(molecule, FITTING_BASIS)
    shells = np.arange(world.size + 1) * fitting.nbas // world.size
    mine, pairs = shells[world.rank : world.rank + 2], occupied.shape[1] * virtual.shape[1]

    def by_shells(local):
        splits, owners = fitting.ao_loc[shells], np.arange(world.size)[:, None]
        layout = commla.blocked(splits, [0, local.shape[1]], owners)
        return commla.from_local(array_module(device).asarray(local), layout, device=device)

    rows = [np.empty((0, pairs))]
    for shell in range(*mine):
        which = (0, molecule.nbas, 0, molecule.nbas, shell, shell + 1)
        atomic = df.incore.aux_e2(molecule, fitting, shls_slice=which)
        rows.append((occupied.T @ atomic.T @ virtual).reshape(-1, pairs))
    metric = by_shells(fitting.intor("int2c2e", shls_slice=(*mine, 0, fitting.nbas)))
    L = commla.cholesky(metric, lower=True)
    return commla.solve_triangular(L, by_shells(np.vstack(rows)), lower=True, overwrite_b=True)


def correlation_energy(B, gaps):
    nodes, weights = np.polynomial.legendre.leggauss(FREQUENCIES)
    energy = 0.0
    for t, weight in zip(nodes, weights, strict=True):
        omega, jacobian = (1 + t) / (1 - t) / 2, 1 / (1 - t) ** 2  # from (-1, 1) to (0, ∞)
        scaled = B * np.sqrt(4 * gaps / (gaps**2 + omega**2))
        response = scaled @ scaled.T
        trace = response.trace()
        commla.add_to_diagonal(response, 1)
        logdet = commla.cho_factor(response, overwrite_a=True).slogdet().logabsdet
        energy += weight * jacobian * (logdet - trace) / (2 * np.pi)
    return energy


def reference(mean_field):
    from pyscf.gw.rpa import RPA

    solver = RPA(mean_field)
    solver.kernel(nw=FREQUENCIES)
    return solver.e_corr


def main():
    args = command_line(__doc__, 4, "water molecules").parse_args()
    molecule = water_chain(args.size)
    mean_field = scf.RHF(molecule).density_fit(FITTING_BASIS)
    levels, orbitals = on_root(lambda: (mean_field.run().mo_energy, mean_field.mo_coeff))
    filled = molecule.nelectron // 2
    B = fitted_integrals(molecule, orbitals[:, :filled], orbitals[:, filled:], args.device)
    energy = correlation_energy(B, (levels[filled:] - levels[:filled, None]).ravel())
    say(f"{B.shape[0]} fitting functions, {B.shape[1]} pairs: {energy:.10f} Hartree")
    say_peak_memory()
    if args.check:
        error = abs(energy - on_root(lambda: reference(mean_field)))
        require(error <= 1e-8, f"the energy differs from PySCF's by {error:.1e} Hartree")


if __name__ == "__main__":
    main()
