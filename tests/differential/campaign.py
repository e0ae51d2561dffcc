"""Many seeds in one launch: a watchdog against hangs, and the tally."""

import contextlib
import faulthandler
import sys
import threading
import time
from collections import Counter

from .. import device
from ..support import RANK, SIZE, WORLD
from .trial import Trial, operation_of


@contextlib.contextmanager
def watchdog(trial, seconds):
    def end_the_job():
        print(f"HUNG on rank {RANK}: {trial.report()}", file=sys.stderr, flush=True)
        faulthandler.dump_traceback()
        time.sleep(2)  # the other ranks' watchdogs get to speak too
        WORLD.Abort(1)

    timer = threading.Timer(seconds, end_the_job)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def run_campaign(args):
    """Returns the exit status."""
    if args.ranks != SIZE:
        return f"expected {args.ranks} ranks but found {SIZE}"
    faulthandler.enable()
    if args.gpu:
        device.use_gpu(args.gpu)
    start, tally = time.monotonic(), Counter()
    for seed in args.seeds:
        if args.only not in operation_of(seed):
            continue
        if args.verbose and RANK == 0:
            print(f"seed {seed}", flush=True)
        trial = Trial(seed, args.scale)
        with watchdog(trial, args.patience):
            trial.run()
            WORLD.Barrier()
        if trial.is_judge:
            tally.update((trial.case.name, label) for label in trial.labels())
            if trial.faults or args.verbose:
                print("FAILED" if trial.faults else "passed", trial.report(), flush=True)
    tally = WORLD.allreduce(tally)
    if RANK == 0:
        print_tally(tally)
        print(f"{SIZE} ranks, {time.monotonic() - start:.0f} s")
    return int(not tally or any(label == "failed" for _, label in tally))


def print_tally(tally):
    columns = ["cases", "large", "aliased", "refused", "2D", "layered", "tournament", "failed"]
    names = sorted({name for name, _ in tally})
    rows = [(name, *(tally[name, label] for label in columns)) for name in names]
    total = ("total", *(sum(tally[name, label] for name in names) for label in columns))
    for name, *counts in (("operation", *columns), *rows, total):
        print(f"{name:20}", *(f"{count:>10}" for count in counts))
