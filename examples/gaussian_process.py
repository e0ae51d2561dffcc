"""Gaussian-process regression, with a kernel matrix that is built and factored in place."""

import numpy as np
from common import check, command_line, say, say_peak_memory, world

import commla

LENGTH, NOISE = 0.6, 0.3
QUERIES = np.linspace(-7, 7, 200)


def signal(x):
    return np.sin(2 * x) + 0.3 * x


def observations(n):
    """Noisy samples on either side of a gap."""
    rng = np.random.default_rng(0)
    x = rng.uniform(0.8, 5, n) * rng.choice([-1, 1], n)
    return x, signal(x) + NOISE * rng.standard_normal(n)


def kernel(a, b):
    return np.exp((a - b) ** 2 * (-0.5 / LENGTH**2))


def regress(x, y, device="cpu"):
    """The log marginal likelihood, and the posterior mean and variance at the queries."""
    n = len(x)
    K = commla.from_function(lambda i, j: kernel(x[i], x[j]), (n, n), device=device)
    commla.add_to_diagonal(K, NOISE**2)
    factor = commla.cho_factor(K, lower=True, out=K, check_finite=False)
    weights = commla.cho_solve(factor, y, check_finite=False)
    likelihood = -(y @ weights + factor.slogdet().logabsdet + n * np.log(2 * np.pi)) / 2

    shape = n, len(QUERIES)
    cross = commla.from_function(lambda i, j: kernel(x[i], QUERIES[j]), shape, device=device)
    mean = weights @ cross
    V = commla.solve_triangular(factor.c, cross, lower=True, overwrite_b=True, check_finite=False)
    return likelihood, mean, 1 - (V * V).sum(axis=0)


def reference(x, y):
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    model = GaussianProcessRegressor(kernels.RBF(LENGTH), alpha=NOISE**2, optimizer=None)
    mean, deviation = model.fit(x[:, None], y).predict(QUERIES[:, None], return_std=True)
    return model.log_marginal_likelihood_value_, mean, deviation**2


def plot(path, x, y, mean, variance):
    from matplotlib.figure import Figure

    figure = Figure((8, 4), layout="constrained")
    axes = figure.subplots()
    band = mean + np.outer([-2, 2], np.sqrt(variance))
    axes.plot(x[:1000], y[:1000], ".", color="0.6", markersize=2, label="observations")
    axes.fill_between(QUERIES, *band, alpha=0.2, label="± 2 standard deviations")
    axes.plot(QUERIES, mean, label="posterior mean")
    axes.plot(QUERIES, signal(QUERIES), "k--", linewidth=1, label="signal")
    axes.set(xlabel="x", ylabel="y", title=f"Gaussian process on {len(x):,} points")
    axes.legend(loc="lower right", fontsize="small")
    figure.savefig(path, dpi=120)


def main():
    parser = command_line(__doc__, 3000, "observations")
    parser.add_argument("--plot", metavar="FILE", help="draw the posterior, such as to gp.png")
    args = parser.parse_args()
    x, y = observations(args.size)
    likelihood, mean, variance = regress(x, y, args.device)
    say(f"log marginal likelihood: {likelihood:.6f}")
    say_peak_memory()
    if args.plot and world.rank == 0:
        plot(args.plot, x, y, mean, variance)
    if args.check:
        results = {"likelihood": likelihood, "mean": mean, "variance": variance}
        check("scikit-learn's", lambda: reference(x, y), 1e-8, **results)


if __name__ == "__main__":
    main()
