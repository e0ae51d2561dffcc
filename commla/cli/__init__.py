"""The `commla` command. Each subcommand is a module with `add_arguments` and `run`."""

import argparse

import commla
from commla.cli import execute, info, link_flags, plan

COMMANDS = {"info": info, "plan": plan, "exec": execute, "link-flags": link_flags}


def main() -> None:
    parser = argparse.ArgumentParser("commla", description="Distributed dense linear algebra.")
    parser.add_argument("--version", action="version", version=f"commla {commla.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, module in COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        command.set_defaults(run=module.run)
        module.add_arguments(command)
    arguments = parser.parse_args()
    arguments.run(arguments)
