"""Which local arrays share memory, in time that grows with their number and not its square."""

from collections.abc import Iterator, Sequence

from commla.comm.shards import Shards


def sharing_memory(matrices: Sequence[Shards]) -> Iterator[tuple[int, int]]:
    """Pairs `i < j` of matrices that share memory on this rank, perhaps more than once each."""
    spans = [
        (*M.backend.address_range(array), number, array)
        for number, M in enumerate(matrices)
        for array in M.cells.values()
        if array.size
    ]
    spans.sort(key=lambda span: span[0])
    reaching = spans[:0]  # the earlier arrays whose addresses reach up to this one
    for span in spans:
        start, _, number, array = span
        reaching = [earlier for earlier in reaching if earlier[1] > start]
        for _, _, other, earlier_array in reaching:
            if other != number and matrices[number].backend.overlap(array, earlier_array):
                yield min(number, other), max(number, other)
        reaching.append(span)


def overlaps(one: Shards, other: Shards) -> bool:
    if len(one.cells) == len(other.cells) == 1:  # the usual case, which small calls cannot wait for
        return one.backend.overlap(one.local, other.local)
    return any(sharing_memory([one, other]))
