"""The manual's Python blocks run, its links lead somewhere, and its reference matches the code."""

import doctest
import inspect
import re
import shlex
import sys
from operator import attrgetter

import numpy as np
import pytest
from mpi4py import MPI

import commla
import commla.scalapack
from commla import cli

from .launch import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TEXTS = {page.name: page.read_text() for page in PAGES}
NEEDS = {"gpu.md": pytest.mark.gpu}


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", TEXTS[page])


@pytest.mark.mpi
@pytest.mark.ranks(2)
@pytest.mark.parametrize(
    "page",
    [pytest.param(name, marks=NEEDS.get(name, ())) for name in TEXTS if blocks(name, "python")],
)
def test_a_page_runs(page, folder, monkeypatch, capsys):
    """A block goes on from the last one, unless its first line names a script of its own."""
    monkeypatch.chdir(folder)
    names = {}
    for block in blocks(page, "python"):
        if script := re.match(r"# \w+\.py: (.*)", block):
            names = {}
        if MPI.COMM_WORLD.rank == 0 or not (script and "without mpiexec" in script[1]):
            exec(compile(block, page, "exec"), names)
        MPI.COMM_WORLD.Barrier()
    printed = capsys.readouterr().out
    for output in blocks(page, "text"):
        assert output in printed


@pytest.mark.mpi
@pytest.mark.ranks(2)
@pytest.mark.parametrize(
    "name", [name for name in commla.__all__ if ">>>" in (getattr(commla, name).__doc__ or "")]
)
def test_a_docstrings_examples_print_what_is_shown(name):
    text, names = inspect.getdoc(getattr(commla, name)), {"commla": commla, "np": np}
    examples = doctest.DocTestParser().get_doctest(text, names, name, None, None)
    assert doctest.DocTestRunner().run(examples).failed == 0


@pytest.mark.parametrize("page", [name for name in TEXTS if blocks(name, "console")])
def test_commands_print_what_is_shown(page, monkeypatch, capsys):
    for block in blocks(page, "console"):
        command, output = block.split("\n", 1)
        monkeypatch.setattr(sys, "argv", shlex.split(command.removeprefix("$ ")))
        cli.main()
        assert capsys.readouterr().out == output


def links(page):
    return re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", TEXTS[page])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in links(page.name):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            prose = re.sub(r"(?ms)^```.*?^```", "", target.read_text())
            headings = re.findall(r"(?m)^#+ (.*)", prose)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    listed = re.findall(r"(?m)^\| \[.*?\]\(docs/(.*?)\)", TEXTS["README.md"])
    assert sorted(listed) == [page.name for page in PAGES[1:]]


def reference():
    """The name and the signature, or "", of each entry in the first column of api.md."""
    for cell in re.findall(r"(?m)^\| (`.*?) \|", TEXTS["api.md"]):
        for name, signature in re.findall(r"`([\w.?\[\]]+)(\(.*?\))?`", cell):
            if family := re.fullmatch(r"(.*)\[(\w+)\](.*)", name.replace("?", "[sdcz]")):
                yield from ((family[1] + letter + family[3], signature) for letter in family[2])
            else:
                yield name, signature


def signature_of(function):
    """As the reference writes it: without annotations and `self`."""
    parameters = inspect.signature(function).parameters.values()
    bare = inspect.Signature(
        [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    )
    return re.sub(r"<class 'numpy\.(\w+)'>", r"\1", str(bare)).replace("'", '"')


def test_the_reference_lists_every_public_name_once():
    internal = "_", *commla.DistMatrix.__slots__
    members = [name for name in vars(commla.DistMatrix) if not name.startswith(internal)]
    public = [
        *commla.__all__,
        *(f"collectives.{name}" for name in commla.collectives.__all__),
        *(f"scalapack.{name}" for name in commla.scalapack.__all__),
        *(f"DistMatrix.{name}" for name in members),
    ]
    partly_listed = "Layout.", "CholeskyFactor.", "LUFactor."
    listed = [name for name, _ in reference() if not name.startswith(partly_listed)]
    assert sorted(listed) == sorted(public)


def test_the_reference_has_the_signatures_of_the_code():
    for name, signature in reference():
        value = attrgetter(name)(commla)
        if signature or inspect.isfunction(value):
            assert name + signature == name + signature_of(value)
