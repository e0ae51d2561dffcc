"""The progress bar, the profile and the picture of a layout."""

import itertools
import os
import pty
import subprocess
import sys
import termios
from dataclasses import astuple
from types import SimpleNamespace

import pytest

import commla

from .launch import run
from .support import RANK, SIZE, assert_close, definite, spread


def test_picture():
    assert commla.picture(commla.block_cyclic((30, 100), 16, (2, 3)), blocks=4).splitlines() == [
        "30 × 100",
        "   │  0 16 32 48  …",
        "───┼───────────────",
        " 0 │  0  1  2  0  …",
        "16 │  3  4  5  3  …",
    ]
    assert commla.picture(commla.blocked([0, 0], [0, 0], [[0]])).startswith("0 × 0")


@pytest.mark.mpi
@pytest.mark.ranks(1, 2)
@pytest.mark.parametrize("progress", [True, False])
def test_only_rank_zero_shows_a_bar_and_only_for_the_outer_loop(monkeypatch, capsys, progress):
    monkeypatch.setattr("commla.runtime.progress.DELAY_SECONDS", 0)
    A = spread(definite(20))
    with commla.options(progress=progress, block_size=8):
        commla.qr(A)
        nested = capsys.readouterr().err
        commla.lu_factor(A)
    assert "matmul" not in nested
    assert ("qr" in nested) == ("lu" in capsys.readouterr().err) == (progress and RANK == 0)


def test_the_bar_appears_only_on_a_terminal(monkeypatch):
    script = "import commla; commla.runtime.progress.DELAY_SECONDS = 0; commla.qr(commla.eye(40))"
    command = [sys.executable, "-c", script]
    monkeypatch.setenv("COMMLA_BLOCK_SIZE", "8")
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    assert run(command, 60, stderr=terminal).returncode == 0
    os.close(terminal)
    assert b"qr" in os.read(screen, 1000)
    os.close(screen)
    piped = run(command, 60, stderr=subprocess.PIPE)
    assert (piped.returncode, piped.stderr) == (0, b"")


def test_a_bad_progress_option():
    with pytest.raises(ValueError, match="progress must be"), commla.options(progress="often"):
        pass


@pytest.mark.mpi
@pytest.mark.ranks(1, 2)
def test_a_profile_books_every_tick_once(monkeypatch):
    clock = itertools.count()
    monkeypatch.setattr("commla.runtime.profile.MPI", SimpleNamespace(Wtime=lambda: next(clock)))
    a = definite(40)
    A = spread(a)
    with commla.profile() as profile:
        with commla.phase("fit"):
            L = commla.cholesky(A, lower=True)
        product = L @ L.T
    assert sum(astuple(profile.total)) == next(clock) - 1
    assert {"other", "fit", "fit / cholesky", "matmul"} <= profile.phases.keys()
    assert profile.phases["matmul"].transfer > 0
    assert (profile.total.waiting > 0) == (SIZE > 1)
    assert str(profile).split()[:4] == ["seconds", "compute", "transfer", "waiting"]
    assert_close(product, a)


@pytest.mark.mpi
@pytest.mark.ranks(2)
def test_a_profile_without_a_timeline_on_one_rank_is_an_error_on_all(tmp_path):
    with commla.profile(timeline=RANK == 0) as profile:
        commla.eye(4)
    with pytest.raises(TypeError, match="timeline=True"):
        commla.save_timeline(tmp_path / "trace.json", profile)
    assert not list(tmp_path.iterdir())
