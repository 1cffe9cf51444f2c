"""How good a run's model is: what the last lines and the report both say."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sdflmq_pso.report.pages import natural, numbers
from sdflmq_pso.store.records import Record
from sdflmq_pso.tasks.baseline import losses, untested


@dataclass(frozen=True)
class Scores:
    """One evaluation: its pooled figures and each client's own. `of` says which model was evaluated."""

    of: str
    pooled: Mapping[str, Any]
    clients: Mapping[str, Mapping[str, Any]]

    @property
    def losing_clients(self) -> dict[str, list[str]]:
        found = {name: losses(self.clients[name]) for name in sorted(self.clients, key=natural)}
        return {name: sentences for name, sentences in found.items() if sentences}


@dataclass(frozen=True)
class Shortfall:
    """Where a model loses to its baseline, or is untested. Each of `details` is a place and a sentence."""

    headline: str
    details: list[tuple[str, str]]


def final_figures(summary: Mapping[str, Any]) -> dict[str, float]:
    """A figure that chose a search's winner is no test figure, and its name says so."""
    chose = summary.get("validation_metrics", ())
    return {f"validation {n}" if n in chose else n: v for n, v in numbers(summary["metrics"]).items()}


def best_record(summary: Mapping[str, Any], records: Sequence[Record]) -> Record | None:
    """The round that `--best` chose."""
    return next((record for record in records if record.round == summary.get("best_round")), None)


def last_scores(summary: Mapping[str, Any], records: Sequence[Record]) -> Scores:
    """A run that has not finished may have trained on since, and a search may be at a worse trial."""
    if summary["status"] == "finished":
        return Scores("the model", summary["metrics"], summary.get("clients", {}))
    if "trials" in summary:
        trial = (summary.get("best") or {}).get("trial")
        records = [record for record in records if record.trial == trial]
    every = summary.get("settings", {}).get("evaluate_every", 1)
    for number, record in reversed(list(enumerate(records, 1))):
        if record.clients or number % every == 0:
            of = (
                f"the model of trial {record.trial}" if record.trial else f"the model of round {record.round}"
            )
            return Scores(of, record.metrics, record.clients)
    return Scores("the model", {}, {})


def shortfalls(summary: Mapping[str, Any], records: Sequence[Record]) -> list[Shortfall]:
    """For each model that the run keeps: the last one, and the best round's."""
    kept, best = [last_scores(summary, records)], best_record(summary, records)
    if best and best is not records[-1]:
        kept.append(Scores(f"the best model, of round {best.round},", best.metrics, best.clients))
    gap = untested(kept[0].pooled, (summary.get("agreed") or {}).get("classes"))
    return [*filter(None, map(_shortfall, kept)), *([Shortfall(gap, [])] if gap else [])]


def _shortfall(scores: Scores) -> Shortfall | None:
    overall, clients = losses(scores.pooled), scores.losing_clients
    places = ["overall"] if overall else []
    if clients:
        places.append(f"at {len(clients)} of {len(scores.clients)} clients")
    details = [("overall", sentence) for sentence in overall]
    details += [(f"at {name}", sentence) for name, sentences in clients.items() for sentence in sentences]
    return Shortfall(f"{scores.of} loses to its baseline {' and '.join(places)}", details) if places else None
