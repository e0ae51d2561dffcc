"""The host's products, however they are cut for BLAS's kernels."""

import numpy as np
import pytest

from commla.backend import HOST, gemm
from commla.runtime import node

# Around the sizes at which strips, slices, a deeper block and a transposed copy set in.
SHAPES = [(33, 700, 45), (517, 203, 161), (199, 419, 650), (3001, 5, 70), (70, 7, 3001), (1, 9, 9)]


@pytest.fixture(params=[False, True], ids=["packed", "strips"])
def kernel(request):
    gemm.configure(True, request.param)
    yield
    gemm.configure(True, node.favours_small_products())


@pytest.mark.usefixtures("kernel")
@pytest.mark.parametrize("orders", ["FFF", "CFF", "FCF", "CCF", "FFC", "CCC"])
@pytest.mark.parametrize(("m", "n", "k"), SHAPES)
def test_a_product_of_views_equals_numpys(m, n, k, orders):
    rng = np.random.default_rng(0)
    wholes = [
        np.asarray(rng.random((rows + 3, cols + 2)), order=order)
        for (rows, cols), order in zip([(m, k), (k, n), (m, n)], orders, strict=True)
    ]
    a, b, c = (whole[1:-2, 1:-1] for whole in wholes)
    expected = wholes[2].copy()
    expected[1:-2, 1:-1] = 0.5 * c - 2 * np.einsum("ik,kj->ij", a, b)
    HOST.gemm(a, b, c, -2, 0.5)
    np.testing.assert_allclose(wholes[2], expected, rtol=1e-12, atol=1e-13)
