"""Show the MPI library, ranks, nodes, BLAS, threads and GPUs. Run it under mpiexec."""

import argparse
from collections import Counter

import commla
from commla.runtime import node
from commla.runtime.context import Context
from commla.runtime.gpus import connect
from commla.runtime.mpi import library_version


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """There are none."""


def run(_: argparse.Namespace) -> None:
    context = Context.of(None)
    gpu_facts = _gpu_facts(context)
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
        **gpu_facts,
    }
    print("\n".join(f"{name:<10} {value}" for name, value in facts.items()))


def _gpu_facts(context: Context) -> dict[str, str]:
    """Collective."""
    try:
        gpus = connect(context)
    except RuntimeError as error:
        return {"GPUs": f"none: {str(error).splitlines()[0]}"}
    models = Counter({device.gpu: device.name for device in gpus.devices}.values())
    try:
        transport = gpus.transport
    except ValueError as error:
        transport = str(error)
    return {
        "GPUs": ", ".join(f"{count} x {name}" for name, count in models.items()),
        "transport": f"{transport} (usable: {', '.join(gpus.transports)})",
    }
