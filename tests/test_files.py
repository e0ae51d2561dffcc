"""load and save."""

import errno
import hashlib
import os
import resource

import numpy as np
import pytest
import scipy.io
import scipy.sparse

import commla

from .support import (
    KINDS,
    RANK,
    SIZE,
    WORLD,
    assert_equal,
    definite,
    dense,
    make_layout,
    raises_everywhere,
    spread,
    with_dtypes,
)

pytestmark = pytest.mark.mpi
SHAPE = (37, 29)


def write_once(write, *args, **keywords):
    WORLD.Barrier()
    if RANK == 0:
        write(*args, **keywords)
    WORLD.Barrier()


@pytest.mark.parametrize(("kind", "order", "dtype"), with_dtypes(KINDS, "CF"))
def test_load_npy(folder, kind, order, dtype):
    a, layout = dense(SHAPE, dtype), make_layout(kind, SHAPE)
    write_once(np.save, folder / "a.npy", np.array(a, order=order))
    A = commla.load(folder / "a.npy", layout=layout)
    assert A.layout == layout
    assert_equal(A, a)


@pytest.mark.parametrize(("kind", "order", "dtype"), with_dtypes(KINDS, "CF"))
def test_save_npy(folder, kind, order, dtype):
    a = dense(SHAPE, dtype)
    A = spread(a, kind, order)
    commla.save(str(folder / "a.npy"), A)
    commla.save(folder / "view.npy", A.H[3:, 5:30])
    assert_equal(np.load(folder / "a.npy"), a)
    assert_equal(np.load(folder / "view.npy"), a.conj().T[3:, 5:30])
    assert sorted(path.name for path in folder.iterdir()) == ["a.npy", "view.npy"]


@pytest.mark.parametrize("shape", [(0, 0), (0, 4), (1, 1), (900, 700)], ids=str)
def test_a_loaded_matrix_can_be_changed_and_saved_over_its_file(folder, shape):
    a, path = dense(shape), folder / "a.npy"
    commla.save(path, spread(a, "shifted"))
    A = commla.load(path)
    A *= 2
    assert_equal(commla.load(path), a)
    commla.save(path, A)
    assert_equal(np.load(path), 2 * a)


@pytest.mark.parametrize(
    ("stored", "loaded"), [(">f8", "f8"), (">c8", "c8"), ("<i4", "f8"), (">i8", "f8"), ("?", "f8")]
)
def test_other_stored_types(folder, stored, loaded):
    a = np.arange(35).reshape(7, 5).astype(stored)
    write_once(np.save, folder / "a.npy", a)
    assert_equal(commla.load(folder / "a.npy"), a.astype(loaded))
    assert_equal(commla.load(folder / "a.npy", dtype=complex), a.astype(complex))


def test_a_vector_loads_as_one_column(folder):
    write_once(np.save, folder / "v.npy", np.arange(9.0))
    assert_equal(commla.load(folder / "v.npy"), np.arange(9.0)[:, None])


@pytest.mark.parametrize("name", ["a.mtx", "a.mtx.gz", "a.mtx.bz2"])
def test_matrix_market_round_trip(folder, name, dtype):
    a = dense((11, 7), dtype)
    commla.save(folder / name, spread(a, "irregular"))
    assert_equal(scipy.io.mmread(folder / name).astype(dtype), a)
    assert_equal(commla.load(folder / name, dtype=dtype), a)
    assert [path.name for path in folder.iterdir()] == [name]


@pytest.mark.parametrize(
    ("symmetry", "a"),
    [
        ("general", np.triu(dense((13, 9)))),
        ("symmetric", definite(13)),
        ("hermitian", definite(13, complex)),
        ("skew-symmetric", dense((13, 13)) - dense((13, 13)).T),
        ("general", np.arange(20).reshape(4, 5)),
    ],
)
def test_sparse_matrix_market(folder, symmetry, a):
    write_once(scipy.io.mmwrite, folder / "a.mtx", scipy.sparse.coo_array(a), symmetry=symmetry)
    assert_equal(commla.load(folder / "a.mtx", layout=make_layout("irregular", a.shape)), a + 0.0)


def test_a_banner_with_one_percent_sign(folder):
    text = "%MatrixMarket matrix coordinate real symmetric\n2 2 2\n1 1 1\n2 1 5\n"
    write_once((folder / "a.mtx").write_text, text)
    assert_equal(commla.load(folder / "a.mtx"), np.array([[1.0, 5], [5, 0]]))


def test_repeated_matrix_market_entries_add_up(folder):
    text = "%%MatrixMarket matrix coordinate real general\n2 2 3\n1 1 1\n2 1 5\n1 1 2\n"
    write_once((folder / "a.mtx").write_text, text)
    assert_equal(commla.load(folder / "a.mtx"), np.array([[3.0, 0], [5, 0]]))


def truncated(path):
    np.save(path, dense(SHAPE))
    path.write_bytes(path.read_bytes()[:-8])


def claiming(shape):
    def write(path):
        with path.open("wb") as file:
            description = {"descr": "<f8", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, description)

    return write


def archive(path):
    with path.open("wb") as file:
        np.savez(file, np.eye(2))


BAD_FILES = {
    "truncated.npy": (truncated, "truncated: shape .37, 29. takes 8,584 bytes, and it has 8,576"),
    "absurd.npy": (claiming((2**32, 2**32)), "truncated"),
    "negative.npy": (claiming((-2, -2)), "not a matrix"),
    "objects.npy": (lambda path: np.save(path, np.array([[None, 1]])), "never unpickled"),
    "words.npy": (lambda path: np.save(path, np.array([["a"]])), "dtype"),
    "cube.npy": (lambda path: np.save(path, np.ones((2, 2, 2))), "not a matrix"),
    "garbled.npy": (lambda path: path.write_bytes(b"\x93NUMPY\1\0\4\0{'a\n"), "not a readable"),
    "archive.npy": (archive, "magic string"),
    "empty.npy": (lambda path: path.touch(), "EOF"),
    "text.mtx": (lambda path: path.write_text("1 2\n3 4\n"), "banner"),
    "text.mtx.gz": (lambda path: path.write_text("1 2\n3 4\n"), "not a readable"),
    "text.mtx.bz2": (lambda path: path.write_text("1 2\n3 4\n"), "not a readable"),
    "unknown.xyz": (lambda path: path.write_text("1 2\n3 4\n"), "must end in"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file(folder, name):
    write, cause = BAD_FILES[name]
    write_once(write, folder / name)
    with raises_everywhere(ValueError, cause):
        commla.load(folder / name)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)], ids=str)
def test_every_version_of_the_header(folder, version):
    def write():
        with (folder / "a.npy").open("wb") as file:
            np.lib.format.write_array(file, np.asfortranarray(dense(SHAPE), ">f8"), version)

    write_once(write)
    assert_equal(commla.load(folder / "a.npy"), dense(SHAPE))


@pytest.mark.ranks(2)
def test_a_path_that_means_something_else_on_one_rank(tmp_path, monkeypatch):
    """As a node's own disk does: each rank has a `tmp_path` to itself."""
    monkeypatch.chdir(tmp_path)
    if RANK == 0:
        np.save("a.npy", np.eye(8))
    with raises_everywhere(FileNotFoundError, "a.npy"):
        commla.load("a.npy")
    np.save("a.npy", np.eye(8 + RANK))
    with raises_everywhere(ValueError, "another file on rank 1"):
        commla.load("a.npy")
    with raises_everywhere(FileNotFoundError, "rank 1 cannot open .* same folder"):
        commla.save("a.npy", commla.eye(5))
    assert [np.load(path).shape for path in tmp_path.iterdir()] == [(8 + RANK, 8 + RANK)]


@pytest.mark.ranks(2, 6)
def test_each_rank_has_its_own_file_of_one_shape(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    a = dense((300, 200))
    np.save("a.npy", a)
    assert_equal(commla.load("a.npy"), a)
    a[17, 100] += RANK == SIZE - 1
    np.save("a.npy", a)
    os.utime("a.npy", (0, 0))
    with raises_everywhere(ValueError, f"another file on rank {SIZE - 1} than on rank 0"):
        commla.load("a.npy")


@pytest.mark.ranks(2)
def test_a_shared_file_is_not_read_for_a_comparison(folder, monkeypatch):
    write_once(np.save, folder / "a.npy", a := dense(SHAPE))
    monkeypatch.delattr(hashlib, "file_digest")
    assert_equal(commla.load(folder / "a.npy"), a)


@pytest.mark.parametrize("name", ["a.npy", "a.mtx"])
def test_a_missing_file_or_folder(folder, name):
    with raises_everywhere(FileNotFoundError, name):
        commla.load(folder / name)
    with raises_everywhere(FileNotFoundError):
        commla.save(folder / "missing" / name, commla.eye(3))


@pytest.mark.parametrize(
    ("name", "limited"), [("a.npy", [SIZE - 1]), ("a.mtx", range(SIZE)), ("a.mtx.gz", range(SIZE))]
)
def test_a_failed_save_leaves_the_old_file_whole(folder, name, limited):
    path, A = folder / name, spread(dense((100, 100)), "rows")
    commla.save(path, commla.eye(3))
    old, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    with raises_everywhere(OSError, f"Errno {errno.EFBIG}"):
        try:
            if RANK in limited:
                resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
            commla.save(path, A)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == old
    assert list(folder.iterdir()) == [path]


class Unpicklable(ArithmeticError):
    def __init__(self, row):
        super().__init__(f"no row {row}")
        self.retry = lambda: None


@pytest.mark.ranks(2)
@pytest.mark.parametrize("kind", [KeyError, StopIteration, Unpicklable])
def test_a_callback_that_fails_on_one_rank(kind):
    def entries(i, j):
        if i.max() == SHAPE[0] - 1:
            raise kind(36)
        return i + j

    with raises_everywhere(ArithmeticError if kind is Unpicklable else kind, "36"):
        commla.from_function(entries, SHAPE, layout=make_layout("rows", SHAPE))
