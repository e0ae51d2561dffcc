"""What commla aims for, in float64 on two ranks: a floor that it must keep, and a goal."""

from collections.abc import Callable
from typing import NamedTuple

from benchmarks.results import Results, Row
from benchmarks.suites import SWEEP, TARGETS, target_groups

RANKS = 2
LARGE_ENTRIES = 1024**2
MISSED, FLOOR, GOAL = LEVELS = ("missed", "floor", "goal")


class Score(NamedTuple):
    level: str
    text: str


class Target(NamedTuple):
    name: str  # what `--only` takes
    title: str
    floor: str
    goal: str
    score: Callable[[list[Row]], Score | None]  # None if a figure is missing


class Verdict(NamedTuple):
    target: Target
    outcome: str  # a level, or why there is none
    measured: str


def level(reaches_floor: bool, reaches_goal: bool) -> str:
    return GOAL if reaches_goal else FLOOR if reaches_floor else MISSED


def at_least(
    name: str,
    title: str,
    floor: float,
    goal: float,
    figure: Callable[[Row], float | None] = Row.speed,
    form: str = "{:.2f}×",
) -> Target:
    def score(rows: list[Row]) -> Score | None:
        values = [figure(row) for row in rows]
        if None in values:
            return None
        text = ", ".join(map(form.format, values))
        return Score(level(min(values) >= floor, min(values) >= goal), text)

    return Target(name, title, form.format(floor), form.format(goal), score)


def first_calls(rows: list[Row]) -> Score:
    """Shows the worst of the rows that keep the verdict from the next level."""
    missing = [r for r in rows if r.first_over_repeat() > 1.15 and r.first_less_repeat() > 0.3e-3]
    worst = max(missing or rows, key=Row.first_over_repeat)
    ratio, extra = worst.first_over_repeat(), worst.first_less_repeat()
    text = f"worst of {len(rows)}: {ratio:.2f}×, {extra * 1e3:+.1f} ms ({worst.title})"
    return Score(level(not missing, ratio <= 1.03), text)


def whole_sweep(rows: list[Row]) -> Score | None:
    speeds = [speed for row in rows if (speed := row.speed())]
    if not speeds:
        return None
    level_with = sum(speed >= 0.95 for speed in speeds)
    text = f"{level_with} of {len(speeds)} at 0.95×, worst {min(speeds):.2f}×"
    reaches_floor = 10 * level_with >= 9 * len(speeds) and min(speeds) >= 0.6
    return Score(level(reaches_floor, min(speeds) >= 1), text)


def tiny_calls(rows: list[Row]) -> Score:
    times = [row.seconds(repeat=True) * 1e6 for row in rows]
    text = ", ".join(f"{time:.0f}" for time in times)
    return Score(level(max(times) <= 25, max(times) <= 10), f"{text} µs")


SHARE = {"figure": Row.share_of_limit, "form": "{:.0%}"}
ALL = [
    Target(
        "first-call",
        "A first call over a repeat, from n = 1000",
        "1.15×, or 0.3 ms more",
        "1.03×",
        first_calls,
    ),
    at_least("cholesky", "Cholesky 1000, 2000 and 3000", 1.05, 1.3),
    at_least("large-cholesky", "Cholesky 7900, share of the limit", 0.82, 0.92, **SHARE),
    at_least("lu", "LU 1500 and 4000", 1.15, 1.4),
    at_least("one-column", "Triangular solve 3000, one column", 0.8, 1.3),
    at_least("transposition", "Transposition 7900²", 1.5, 3),
    at_least("thin", "Tall and long-k matmul on 1×2, share of the limit", 0.8, 0.92, **SHARE),
    Target(
        SWEEP,
        "The sweep, from 1024² entries",
        "nine in ten at 0.95×, none below 0.6×",
        "none below 1×",
        whole_sweep,
    ),
    Target("tiny", "A repeated 16 × 16 call", "25 µs", "10 µs", tiny_calls),
    at_least("all-reduce", "All-reduce of 8 MB, against MPI's", 1.5, 2.5),
]


def large_sweep_rows(rows: list[Row]) -> list[Row]:
    return [row for row in rows if row.suite == SWEEP and row.entries >= LARGE_ENTRIES]


def verdicts(results: Results) -> list[Verdict]:
    """For the targets that the run touched. Shrunk sizes and other rank counts touch none."""
    if results.settings.shrink > 1 or results.settings.ranks != RANKS:
        return []
    judged = [_judged(target, results) for target in ALL]
    return [verdict for verdict in judged if verdict]


def _judged(target: Target, results: Results) -> Verdict | None:
    if target.name == SWEEP:
        rows = large_sweep_rows(results.rows)
        is_whole = not results.settings.only or SWEEP in results.settings.only
    else:
        names = {case.name for case in target_groups(RANKS)[target.name]}
        suite = [row for row in results.rows if row.suite == TARGETS]
        rows = [row for row in suite if row.name in names]
        is_whole = len(rows) == len(names)
        if target.score is first_calls:
            rows = [row for row in suite if max(row.size) >= 1000 and row.operation != "allreduce"]
    if not rows:
        return None
    if failed := [row.name for row in rows if row.failed]:
        return Verdict(target, MISSED, f"failed: {', '.join(failed)}")
    if not (score := target.score(rows)):
        return Verdict(target, "no peer", "")
    # One bad case is enough to miss a floor, except the sweep's, which counts its cases.
    is_settled = is_whole or (score.level == MISSED and target.name != SWEEP)
    return Verdict(target, score.level if is_settled else f"{score.level} so far", score.text)
