"""Defines the comparison that `run --best-of` returns."""

from __future__ import annotations

from typing import Literal

from fleet.results.base import Result
from fleet.results.views import UsageView

Outcome = Literal["passed", "unchecked", "failed", "unfinished"]


class CandidateCheckView(Result):
    """Shows how one check of a candidate's work ended."""

    command: str
    exit_code: int
    output: str


class CandidateView(Result):
    """Shows one candidate's result. `problem` says why its worker did not finish, or could not be checked."""

    worker: str
    harness: str
    model: str | None
    outcome: Outcome
    problem: str | None
    checks: list[CandidateCheckView]
    files: int
    insertions: int
    deletions: int
    seconds: float
    usage: UsageView
    reply: str


class BestOfView(Result):
    """Compares the candidates of a run. `recommended` and `judgement` are set only if the run had a judge."""

    run: str
    candidates: list[CandidateView]
    recommended: str | None = None
    judgement: str | None = None


class BestOfResult(Result):
    """Holds the comparison, once the run has made it."""

    best_of: BestOfView | None = None
