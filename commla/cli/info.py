"""Show the MPI library, ranks, nodes, BLAS, threads and GPUs. Run it under mpiexec."""

import argparse
import shutil
import subprocess
from collections import Counter

import commla
from commla.comm import node
from commla.comm.context import Context
from commla.comm.mpi import library_version


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """There are none."""


def run(_: argparse.Namespace) -> None:
    context = Context.of(None)
    if context.rank != 0:
        return
    libraries = [
        f"{pool['internal_api']} {pool['version']} ({pool.get('architecture') or pool['prefix']})"
        for pool in node.blas_pools().info()
    ]
    facts = {
        "commla": commla.__version__,
        "MPI": library_version(),
        "ranks": context.size,
        "nodes": context.topology.node_count,
        "BLAS": ", ".join(dict.fromkeys(libraries)) or "not recognized",
        "threads": f"{context.threads} a rank",
        "workspace": f"at most {context.memory_limit / 1e9:.3g} GB a rank",
        "GPUs": _gpus(),
    }
    print("\n".join(f"{name:<10} {value}" for name, value in facts.items()))


def _gpus() -> str:
    """What NVIDIA's driver sees on this node."""
    tool = shutil.which("nvidia-smi")
    if tool is None:
        return "none"
    query = [tool, "--query-gpu=name", "--format=csv,noheader"]
    found = subprocess.run(query, capture_output=True, text=True, check=False, timeout=30)
    names = Counter(found.stdout.splitlines() if found.returncode == 0 else [])
    return ", ".join(f"{count} x {name}" for name, count in names.items()) or "none"
