"""Judges the results against the targets, and ranks the rows."""

import math
from dataclasses import dataclass
from typing import Literal

from benchmarks.records import INTERFACES, SCALAPACK, SCIPY, Results, Row
from benchmarks.suites.targets import ONE_RANK, RANKS, Score, Target, targets


@dataclass
class Verdict:
    title: str
    goal: str
    outcome: Literal["met", "missed", "not judged"]
    summary: str
    scores: list[tuple[str, Score]]  # by case, the worst first


def verdicts(results: Results) -> list[Verdict]:
    return [_judged(target, results) for target in targets(RANKS)]


def worst_speed(row: Row) -> float:
    """Of any interface, against ScaLAPACK or else SciPy. Zero if the case failed."""
    if row.failed:
        return 0
    rival = SCALAPACK if row.seconds(SCALAPACK) and row.group != ONE_RANK else SCIPY
    return min(filter(None, (row.speed(rival, name) for name in INTERFACES)), default=math.inf)


def _judged(target: Target, results: Results) -> Verdict:
    def unjudged(reason: str) -> Verdict:
        return Verdict(target.title, target.goal, "not judged", reason, [])

    if results.settings.shrink > 1 or results.settings.ranks != RANKS:
        return unjudged(f"needs the full sizes on {RANKS} ranks")
    rows = [row for row in results.rows if target.covers(row)]
    scored = ((row.name, Score(0, "failed") if row.failed else target.score(row)) for row in rows)
    scores = sorted(((name, score) for name, score in scored if score), key=lambda pair: pair[1])
    if not scores:
        return unjudged("not measured")
    met, count = sum(score.margin >= 1 for _, score in scores), len(target.cases or scores)
    outcome = "missed" if met < len(scores) else "met" if met == count else "not judged"
    summary = f"{met} of {count} met" + (
        f", {count - len(scores)} not measured" * (count > len(scores))
    )
    return Verdict(target.title, target.goal, outcome, summary, scores)
