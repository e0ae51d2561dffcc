"""ScaLAPACK's index maps. Global and local indices count from one, and processes from zero."""


def numroc(n: int, nb: int, iproc: int, isrcproc: int, nprocs: int) -> int:
    """How many of `n` rows or columns a process holds; none, outside the grid."""
    if iproc < 0:
        return 0
    laps, rest = divmod(n, nb * nprocs)
    return laps * nb + min(nb, max(0, rest - (iproc - isrcproc) % nprocs * nb))


def indxg2p(indxglob: int, nb: int, iproc: int, isrcproc: int, nprocs: int) -> int:
    """The process that holds a global index. `iproc` is not read."""
    return (isrcproc + (indxglob - 1) // nb) % nprocs


def indxg2l(indxglob: int, nb: int, iproc: int, isrcproc: int, nprocs: int) -> int:
    """The local index of a global one. `iproc` and `isrcproc` are not read."""
    return (indxglob - 1) // (nb * nprocs) * nb + (indxglob - 1) % nb + 1


def indxl2g(indxloc: int, nb: int, iproc: int, isrcproc: int, nprocs: int) -> int:
    """The global index of a process's local one."""
    lap, within = divmod(indxloc - 1, nb)
    return (lap * nprocs + (iproc - isrcproc) % nprocs) * nb + within + 1
