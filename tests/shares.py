"""Which launches run a case of a parametrized test. Many ranks on few cores are slow."""

import zlib

TURNS = (4, 4, 4, 6, 7, 8)  # half of the cases go to 2 x 2, and a sixth to each larger launch
TWO_DIMENSIONAL = (4, 6, 8, 7)  # by preference; on 7 ranks, only factorizations are
LAYERED = 8


def launches_of(name, counts, share, is_layered=False):
    """Those of the rank counts that a case can run on which do run it.

    The "quick" share has it on few ranks, and on many if it is their turn or no fewer will do. The
    "full" share adds the first two-dimensional grid, and for an `is_layered` case 2 x 2 x 2.
    """
    few = {count for count in counts if count not in TURNS}
    chosen = few | {TURNS[zlib.crc32(name.encode()) % len(TURNS)]}
    if share == "full" or not few:
        chosen.update([count for count in TWO_DIMENSIONAL if count in counts][:1])
    if share == "full" and is_layered:
        chosen.add(LAYERED)
    return chosen & {*counts}
