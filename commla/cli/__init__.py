"""The `commla` command. Each subcommand is a module with `add_arguments` and `run`."""

import argparse
import sys

import commla
from commla.cli import execute, info, link_flags, plan, tune

COMMANDS = {"info": info, "tune": tune, "plan": plan, "exec": execute, "link-flags": link_flags}


def main() -> None:
    parser = argparse.ArgumentParser("commla", description="Distributed dense linear algebra.")
    parser.add_argument("--version", action="version", version=f"commla {commla.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, module in COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        command.set_defaults(run=module.run)
        module.add_arguments(command)
    words = sys.argv[1:]
    own = 2 if words[:1] == ["exec"] else len(words)  # what follows a program's name is its own
    arguments = parser.parse_args(words[:own])
    arguments.arguments = words[own:]
    arguments.run(arguments)
