"""All ranks' timelines in one file, in Chrome's Trace Event Format."""

import json
import os
from pathlib import Path

import numpy as np

from commla.checks import Call
from commla.io.files import replacing
from commla.runtime.agreement import Agreement
from commla.runtime.mpi import MPI, Comm
from commla.runtime.profile import Profile, Span


def save_timeline(
    path: str | os.PathLike[str], profile: Profile, *, comm: Comm | None = None
) -> None:
    """Write what each rank did when, as a trace that Perfetto or `chrome://tracing` shows.

    Parameters
    ----------
    path : str or path
    profile : Profile
        Each rank's own, from a `commla.profile(timeline=True)` block.
    comm : mpi4py communicator, optional
        The ranks that call this. By default, all.
    """
    with Call("save_timeline", comm=comm) as call:
        target = Path(path)
        call.depends_on(path=str(target))
        if not isinstance(profile, Profile) or profile.timeline is None:
            raise TypeError("profile must come from commla.profile(timeline=True)")
        spans = list(profile.timeline)
    # Clocks differ between nodes. All ranks leave the block above within a few latencies.
    context, now = call.context, MPI.Wtime()
    earliest = context.allreduce(np.array([spans[0].start - now if spans else 0.0]), "min")
    events = [_event(span, context.rank, now + earliest[0]) for span in spans]
    label = {"name": f"rank {context.rank}"}
    events.append({"name": "thread_name", "ph": "M", "pid": 0, "tid": context.rank, "args": label})
    opening = "," if context.rank else "["
    closing = "]\n" if context.rank == context.size - 1 else "\n"
    text = (opening + ",\n".join(map(json.dumps, events)) + closing).encode()
    offset = sum(context.from_all(len(text))[: context.rank])
    with (
        replacing(context, target) as temporary,
        Agreement(context, "save_timeline"),
        temporary.open("r+b") as file,
    ):
        file.seek(offset)
        file.write(text)


def _event(span: Span, rank: int, origin: float) -> dict[str, object]:
    """A "complete" event, whose times are microseconds."""
    start, stop = (round(1e6 * (time - origin), 1) for time in (span.start, span.stop))
    where = {"pid": 0, "tid": rank, "ts": start, "dur": round(stop - start, 1)}
    return {"name": span.activity, "cat": span.phase, "ph": "X", **where}
