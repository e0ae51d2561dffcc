"""Python imports this from PYTHONPATH. Inside a tester, it steers and logs the factorizations."""

import os
import sys


def log(key):
    with open(f"factored.{os.getpid()}", "a") as file:
        print(repr(key), file=file)


class WhenTheDropInStarts:
    """An import hook, so that the drop-in is the first to import commla, as for a user."""

    def find_spec(self, name, *_):
        if name == "commla.dropin.runtime":
            from tests import grids

            self.watching = grids.watching(record=log)
            self.watching.__enter__()


sys.meta_path.insert(0, WhenTheDropInStarts())
