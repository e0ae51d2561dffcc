"""Plane waves scatter off a sound-soft circle: boundary elements, one complex LU, many waves.

The scattered field is (D - ikS) φ, with D and S the double- and single-layer potentials, so on
the boundary (1/2 + D - ikS) φ = -incident. Points and normals are complex numbers.
"""

import numpy as np
from common import check, command_line, say, say_peak_memory
from scipy.special import hankel1, j0, j1, jv, y0, y1

import commla

POINTS_PER_WAVELENGTH = 40
ANGLES = np.linspace(0, 2 * np.pi, 180, endpoint=False)  # of the waves, and of the listeners


class Circle:
    """`n` points on the unit circle, with the wavenumber that they resolve."""

    def __init__(self, n):
        self.points = self.normals = np.exp(2j * np.pi * np.arange(n) / n)
        self.step, self.curvature = 2 * np.pi / n, 1
        self.k = n / POINTS_PER_WAVELENGTH

    def influence(self, i, j):
        """By the trapezoidal rule, whose diagonal term makes up for the logarithm there."""
        k, h, apart = self.k, self.step, self.points[i] - self.points[j]
        r = np.where(i == j, 1, abs(apart))
        kr, cosine = k * r, (apart * self.normals[j].conj()).real / r
        entries = (j0(kr) - cosine * y1(kr) + 1j * (y0(kr) + cosine * j1(kr))) * (k * h / 4)
        single = 0.25j - (np.euler_gamma + np.log(k * h / (4 * np.pi))) / (2 * np.pi)
        return np.where(i == j, 0.5 - h * (self.curvature / (4 * np.pi) + 1j * k * single), entries)

    def incident(self, i, wave):
        return np.exp(1j * self.k * (self.points[i] * np.exp(-1j * ANGLES[wave])).real)

    def radiated(self, listener, j):
        """What point j adds to the far field."""
        cosine = (self.normals[j] * np.exp(-1j * ANGLES[listener])).real
        scale = self.step * np.sqrt(self.k / (8j * np.pi))
        return scale * (1 + cosine) * self.incident(j, listener).conj()


def far_field(body, device="cpu"):
    """The amplitude that each listener (row) hears of each wave (column)."""
    n, waves = len(body.points), len(ANGLES)
    A = commla.from_function(body.influence, (n, n), device=device)
    factor = commla.lu_factor(A, overwrite_a=True)
    density = commla.lu_solve(
        factor, -commla.from_function(body.incident, (n, waves), device=device)
    )
    return commla.from_function(body.radiated, (waves, n), device=device) @ density


def series(k):
    orders = np.arange(-int(k + 10 * k ** (1 / 3) + 10), int(k + 10 * k ** (1 / 3) + 10))
    modes = np.exp(1j * np.outer(ANGLES, orders))
    weights = -np.sqrt(2 / (1j * np.pi * k)) * jv(orders, k) / hankel1(orders, k)
    return [modes * weights @ modes.conj().T]


def main():
    args = command_line(__doc__, 2000, "boundary elements").parse_args()
    body = Circle(args.size)
    field = far_field(body, args.device)
    width = 2 * np.pi * (abs(field) ** 2).mean()
    say(f"{len(ANGLES)} waves at k = {body.k:g}: scattering width {width:.6f}")
    say_peak_memory()
    if args.check:
        check("the analytic series", lambda: series(body.k), 1e-3, amplitude=field)


if __name__ == "__main__":
    main()
