"""Matrix Market files that SciPy would misread without a word."""

import pytest

import commla

pytestmark = [pytest.mark.mpi, pytest.mark.ranks(1)]
HEADER = "%%MatrixMarket matrix coordinate {} general\n% 1,5\n\n2 2 2\n"


@pytest.mark.parametrize(
    ("field", "entries", "message"),
    [
        ("real", "1 1 1.5\n2 2 1,5\n", "Line 6: b',' in b'2 2 1,5'"),
        ("real", "1 1 1.5D-3\n2 2 1\n", "Line 5: b'D'"),
        ("integer", "1 1 1\n\n2 2 2.5\n", "Line 7: b'.'"),
        ("real", "1 1 1 7\n2 2 1 7\n", "Line 5: .* not the 3 numbers"),
    ],
)
def test_the_line_is_named(tmp_path, field, entries, message):
    (tmp_path / "a.mtx").write_text(HEADER.format(field) + entries)
    with pytest.raises(ValueError, match=message):
        commla.load(tmp_path / "a.mtx")


def test_exponents_and_infinities_are_read(tmp_path):
    (tmp_path / "a.mtx").write_text(HEADER.format("real") + "1 1 1.5E+2\r\n2 2 -inf")
    assert commla.load(tmp_path / "a.mtx").gather().tolist() == [[150, 0], [0, -float("inf")]]
