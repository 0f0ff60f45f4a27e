"""Shows the comparison of `run --best-of` as text for people."""

from __future__ import annotations

from fleet.display.text import counted, harmless, one_line, table
from fleet.results.times import duration
from fleet.wire import Json

_CHECKS = {"passed": "passed", "failed": "failed", "unchecked": "none", "unfinished": "not run"}


def comparison(view: Json) -> str:
    """Return the judge's reasons, the table of candidates, what went wrong, and what to do next."""
    candidates = view["candidates"]
    rows = [["WORKER", "HARNESS AND MODEL", "CHECKS", "CHANGES", "TIME", "TOKENS", "COST"], *map(_row, candidates)]
    problems = [f"{each['worker']}: {one_line(problem, 300)}" for each in candidates if (problem := _problem(each))]
    chosen = view.get("recommended")
    advice = [f"The judge recommends {chosen}."] if chosen else []
    advice.append(f"Next: agent_fleet diff {chosen or 'WORKER'}, then agent_fleet land {chosen or 'WORKER'}")
    parts = [harmless(view.get("judgement") or "").strip(), table(rows), "\n".join(problems), "\n".join(advice)]
    return "\n\n".join(filter(None, parts))


def _row(candidate: Json) -> list[str]:
    used = candidate["usage"]
    changes = f"{counted(candidate['files'], 'file')} +{candidate['insertions']} -{candidate['deletions']}"
    return [
        candidate["worker"],
        one_line(f"{candidate['harness']} {candidate['model'] or ''}", 60),
        _CHECKS[candidate["outcome"]],
        changes if candidate["files"] else "none",
        duration(candidate["seconds"]),
        f"{used['inputTokens'] + used['outputTokens']:,}",
        "unknown" if used["costUsd"] is None else f"${used['costUsd']:.4f}",
    ]


def _problem(candidate: Json) -> str:
    failed = [each for each in candidate["checks"] if each["exitCode"]]
    described = (
        f"`{each['command']}` exited with status {each['exitCode']}. {each['output'][-200:]}" for each in failed
    )
    return str(candidate["problem"] or " ".join(described))
