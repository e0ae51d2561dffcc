"""Measure this machine, and print the setting that describes it. Run it under mpiexec."""

import argparse
import json

from commla.runtime.context import Context
from commla.tuning.measure import measured_rates


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """There are none."""


def run(_: argparse.Namespace) -> None:
    context = Context.of(None)
    rates = measured_rates(context)
    if context.rank == 0:
        fields = ", ".join(f"{json.dumps(name)}: {rate:.2g}" for name, rate in rates.items())
        print(f"export COMMLA_MACHINE='{{{fields}}}'")
