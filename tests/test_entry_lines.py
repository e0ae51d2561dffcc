"""Matrix Market files that SciPy would misread without a word, or crash on."""

import pytest

import commla

pytestmark = [pytest.mark.mpi, pytest.mark.ranks(1)]
SPARSE = "%%MatrixMarket matrix coordinate real general\n% 1,5\n\n2 2 2\n"
SYMMETRIC = "%%MatrixMarket matrix array real symmetric\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SPARSE + "1 1 1.5\n2 2 1,5\n", "line 6 is '2 2 1,5'"),
        (SPARSE + "1 1 1.5D-3\n2 2 1\n", "line 5 is '1 1 1.5D-3'"),
        (SPARSE + "1 1 1.5-120\n2 2 1\n", "line 5"),
        (SPARSE + "1 1 1\n2 2.5\n", "line 6"),
        (SPARSE + "1 1 1\n2 2 1 7\n", "line 6"),
        (SPARSE + "1 1 1\n2 2 2.5e-", "line 6"),
        (SPARSE.replace("real", "integer") + "1 1 1\n\n2 2 2.5\n", "line 7"),
        (SPARSE.replace("general", "symmetric") + "1 2 1\n2 1 1\n", "both triangles"),
        (SPARSE.replace("2 2 2", "2 2 4000000000000") + "1 1 1\n", "promises 4000000000000"),
        (SYMMETRIC + "3 3\n1\n2\n3\n4\n", "promises 6 entries, and it has 4"),
        (SYMMETRIC + "2 40\n1\n2\n3\n", "square"),
        ("\ufeff" + SPARSE, r"starts with b'\\xef"),
    ],
)
def test_the_cause_is_named(tmp_path, text, message):
    (tmp_path / "a.mtx").write_text(text, "utf-8")
    with pytest.raises(ValueError, match=message):
        commla.load(tmp_path / "a.mtx")


@pytest.mark.parametrize("ending", ["", " ", "\r", "\n\n"])
def test_exponents_infinities_and_any_ending_are_read(tmp_path, ending):
    (tmp_path / "a.mtx").write_text(SPARSE + "1 1 1.5E+2\r\n2 2 -inf" + ending)
    assert commla.load(tmp_path / "a.mtx").gather().tolist() == [[150, 0], [0, -float("inf")]]


def test_the_ending_of_a_name_may_be_in_upper_case(tmp_path):
    commla.save(tmp_path / "A.MTX.GZ", commla.eye(2))
    assert commla.load(tmp_path / "A.MTX.GZ").gather().tolist() == [[1, 0], [0, 1]]
