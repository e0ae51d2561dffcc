"""Matrix Market files as people write them, and those that SciPy would misread or crash on."""

import gzip

import numpy as np
import pytest

import commla

pytestmark = [pytest.mark.mpi, pytest.mark.ranks(1)]
SPARSE = "%%MatrixMarket matrix coordinate real general\n% 1,5\n\n2 2 2\n"
SYMMETRIC = "%%MatrixMarket matrix array real symmetric\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SPARSE + "1 1 1.5\n2 2 1,5\n", "line 6 is '2 2 1,5'"),
        (SPARSE + "1 1 1.5-120\n2 2 1\n", "line 5"),
        (SPARSE + "1 1 1\n2 2.5\n", "line 6"),
        (SPARSE + "1 1 1\n2 2 1 7\n", "line 6"),
        (SPARSE + "1 1 1\n2 2 2.5e-", "line 6"),
        (SPARSE.replace("real", "integer") + "1 1 1\n\n2 2 2.5\n", "line 7"),
        (SPARSE.replace("general", "symmetric") + "1 2 1\n2 1 1\n", "both triangles"),
        (SPARSE.replace("2 2 2", "2 2 4000000000000") + "1 1 1\n", "promises 4000000000000"),
        (SYMMETRIC + "3 3\n1\n2\n3\n4\n", "promises 6 entries, and it has 4"),
        (SYMMETRIC + "2 40\n1\n2\n3\n", "square"),
        ("1 2\n3 4\n", "starts with '1 2"),
        ("", "starts with ''"),
        (SYMMETRIC + "% nothing more\n", "ends before"),
        (SYMMETRIC + "\n2 2 3\n1\n2\n3\n", "line 3 is '2 2 3'"),
        (SPARSE.replace("2 2 2", "2 -2 2"), "line 4 is '2 -2 2'"),
        (SPARSE + "1 1 1\n3 2 1\n", "Line 6: Row index out of bounds"),
        (SYMMETRIC.replace("symmetric", "general") + f"{2**32} {2**32}\n", f"promises {2**64}"),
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


def test_an_absurd_shape_is_refused(tmp_path):
    (tmp_path / "a.mtx").write_text(SPARSE.replace("2 2 2", f"{10**12} {10**12} 0"))
    with pytest.raises(MemoryError, match=str(10**12)):
        commla.load(tmp_path / "a.mtx")


HABITS = {
    "clean.mtx": str.encode,
    "upper.mtx": lambda text: text.upper().encode(),
    "lower.mtx": lambda text: text.lower().encode(),
    "windows.mtx": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "latin.mtx": lambda text: text.encode("latin-1"),
    "airy.mtx": lambda text: text.replace("\n", " \n\n \t\n ").replace(" ", " \t").encode(),
    "fortran.mtx": lambda text: text.replace(".5", "5.D-01").replace("\n2", "\n+2").encode(),
    "packed.mtx.gz": lambda text: gzip.compress(text.encode("utf-8-sig")),
}
# How each field writes the entry below the diagonal, and what that means.
FIELDS = {
    "real": (" .5", 0.5),
    "integer": (" +7", 7),
    "complex": (" +.5 -.5", 0.5 - 0.5j),
    "pattern": ("", 1),
}
MIRRORS = {
    "general": np.zeros_like,
    "symmetric": np.positive,
    "skew-symmetric": np.negative,
    "hermitian": np.conj,
}


@pytest.mark.parametrize("symmetry", MIRRORS)
@pytest.mark.parametrize(
    ("form", "field"),
    [*(("coordinate", f) for f in FIELDS), *(("array", f) for f in FIELDS if f != "pattern")],
)
def test_every_kind_of_file_in_every_habit(tmp_path, form, field, symmetry):
    written, value = FIELDS[field]
    zero = "0 0\n" if field == "complex" else "0\n"
    zeros = {"general": (1, 2), "skew-symmetric": (0, 0)}.get(symmetry, (1, 1))
    array = f"2 2\n{zero * zeros[0]}{written}\n{zero * zeros[1]}"
    body = array if form == "array" else f"2 2 1\n2 1{written}\n"
    text = f"%%MatrixMarket matrix {form} {field} {symmetry}\n% by Émile\n{body}"
    for name, saved in HABITS.items():
        (tmp_path / name).write_bytes(saved(text))
        loaded = commla.load(tmp_path / name).gather().tolist()
        assert loaded == [[0, MIRRORS[symmetry](value)], [value, 0]], name


def test_a_truncated_gzip_file(tmp_path):
    (tmp_path / "a.mtx.gz").write_bytes(gzip.compress(f"{SPARSE}1 1 1\n2 2 1\n".encode())[:-9])
    with pytest.raises(ValueError, match="ended before"):
        commla.load(tmp_path / "a.mtx.gz")
