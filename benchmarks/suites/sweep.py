"""The wide sets of cases: by size, by rank count, over every option, and drawn from a seed."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from random import Random
from typing import TypeVar

import numpy as np

from benchmarks.cases import DTYPES, Case, Cyclic, grids
from benchmarks.operations import OPERATIONS
from benchmarks.operations.description import Operation

T = TypeVar("T")

BY_SIZE, FIXED, DRAWN = GROUPS = ("sizes", "sweep", "drawn")
BY_RANKS = "scaling"

BLOCKS = (1, 24, 64, 256)
SMALL_ORDERS = (64, 127, 256, 509)
LARGE_ORDERS = (1024, 1031, 1537, 2048, 2053, 3001, 4096)
PLOTTED = {"gemm": "NN", "potrf": "L", "getrf": "", "trsm": "LLNN", "gemr2d": "", "tran": ""}
PLOTTED_ORDERS = (64, 128, 256, 512, 1024, 2048, 4096)
SCALED_ORDERS = {"gemm": 3072, "potrf": 4096, "getrf": 4096, "trsm": 3072}
LEAST_CASES = 4  # of each operation

# These keep a case to about a second. Blocks of one take ScaLAPACK many times as long.
MOST_FLOPS = 2e10  # of float64
MOST_BYTES = 75e6
BLOCK_1_SHARE = 1 / 8

SWEPT = [operation for operation in OPERATIONS.values() if operation.shapes]


def by_size(ranks: int) -> list[Case]:
    return [_plotted(name, n, ranks, BY_SIZE) for name in PLOTTED for n in PLOTTED_ORDERS]


def by_ranks(most: int) -> list[Case]:
    counts = sorted({most, *(1 << power for power in range(most.bit_length()))})
    return [_plotted(name, n, p, BY_RANKS) for name, n in SCALED_ORDERS.items() for p in counts]


def fixed(ranks: int) -> list[Case]:
    """Every side, triangle and transposition of every operation, and a few very large cases."""
    random, cases = Random(0), []
    for operation in SWEPT:
        varied = [letters for name, letters in operation.options.items() if name != "diag"]
        choices = ["".join(letters) for letters in product(*varied)]
        dealer = _Dealer(operation, ranks, random)
        for number in range(max(LEAST_CASES, len(choices))):
            diag = random.choice("NU") if "diag" in operation.options else ""
            orders = SMALL_ORDERS if number % LEAST_CASES == 0 else LARGE_ORDERS
            cases.append(dealer.case(choices[number % len(choices)] + diag, orders, FIXED))
    first, last = Cyclic(grids(ranks)[0], 64), Cyclic(grids(ranks)[-1], 256)
    return [
        *cases,
        Case("gemm", "NT", (16384, 16384, 64), (first,), "s", group=FIXED),
        Case("trsm", "LUNN", (16381, 1), (last,), "s", group=FIXED),
        Case("gemr2d", "", (16384, 4099), (first,), "s", last, group=FIXED),
    ]


def drawn(ranks: int, seed: int, count: int) -> list[Case]:
    random, cases = Random(f"drawn {seed}"), []
    for operation in random.choices(SWEPT, k=count):
        options = "".join(map(random.choice, operation.options.values()))
        orders = [round(2 ** random.uniform(low, 12)) for low in (6, 9, 10, 10, 10, 10)]
        cases.append(_Dealer(operation, ranks, random).case(options, orders, DRAWN))
    return cases


class _Dealer:
    """Deals an operation its dtypes, shapes and layouts: each once before any comes again."""

    def __init__(self, operation: Operation, ranks: int, random: Random) -> None:
        self._operation, self._random = operation, random
        self._prefixes, self._shapes = self._deck(operation.prefixes), self._deck(operation.shapes)
        self._grids, self._blocks = self._deck(grids(ranks)), self._deck(BLOCKS)
        self._memory_orders, self._offsets = self._deck("FFFC"), self._deck((0, 0, 0, 5))

    def case(self, options: str, orders: Sequence[int], group: str) -> Case:
        """At one of the orders that can be afforded, or else at the largest small one that can."""
        name, shape = self._operation.name, next(self._shapes)
        case = Case(name, options, (), (self._layout(),), next(self._prefixes), group=group)
        case = replace(case, order=next(self._memory_orders), offset=next(self._offsets))
        if name == "gemr2d":
            case = replace(case, destination=self._layout())

        def affordable(choices: Sequence[int]) -> list[Case]:
            sizes = (tuple(int(n * factor) or 1 for factor in shape) for n in choices)
            return [c for size in sizes if self._is_affordable(c := replace(case, size=size))]

        return self._random.choice(affordable(orders) or affordable(SMALL_ORDERS)[-1:])

    def _is_affordable(self, case: Case) -> bool:
        dtype = np.dtype(DTYPES[case.prefix])
        flops = self._operation.real_flops(case) * np.finfo(dtype).bits / 64
        nbytes = self._operation.entries(case) * dtype.itemsize
        share = BLOCK_1_SHARE if case.layout.block == 1 else 1
        return flops <= MOST_FLOPS * share and nbytes <= MOST_BYTES

    def _layout(self) -> Cyclic:
        return Cyclic(next(self._grids), next(self._blocks))

    def _deck(self, cards: Sequence[T]) -> Iterator[T]:
        while True:
            yield from self._random.sample(cards, len(cards))


def _plotted(name: str, n: int, ranks: int, group: str) -> Case:
    grid, size = grids(ranks)[0], (n,) * len(OPERATIONS[name].sizes)
    destination = Cyclic((grid[1], grid[0]), 128) if name == "gemr2d" else None
    return Case(name, PLOTTED[name], size, (Cyclic(grid, 64),), "d", destination, group=group)
