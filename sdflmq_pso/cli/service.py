"""`sdflmq-pso serve` and `sdflmq-pso models`"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from sdflmq_pso.cli.options import as_arguments, with_options
from sdflmq_pso.cli.runs import LOCAL_ONLY
from sdflmq_pso.console import write
from sdflmq_pso.errors import InputError

# Failed runs beyond the latest are left to `--json`.
_FAILURES = 10


@with_options(settings="sdflmq_pso.api.serve_settings:ServeSettings", without=LOCAL_ONLY)
def serve(**given: Any) -> None:
    """Stay as the coordinator at --broker: train on a schedule, and put only better models live."""
    from sdflmq_pso.api.serving import Service

    Service(given.pop("config"), as_arguments(given)).carry_out()


def models(
    folder: Annotated[Path, Argument(metavar="DIR", help="The --out of the service.")],
    as_json: Annotated[bool, Option("--json", help="List the versions as JSON.")] = False,
    train: Annotated[bool, Option("--train", help="Begin a run now, or after the one under way.")] = False,
    promote: Annotated[int | None, Option(metavar="N", min=1, max=10**9, help="Put version N live.")] = None,
    rollback: Annotated[
        bool, Option("--rollback", help="Go back to the version that was live before.")
    ] = False,
) -> None:
    """List a service's versions, have it train, or change which version is live."""
    from sdflmq_pso.api.models import ask, listing
    from sdflmq_pso.store.requests import Request

    folder = folder.expanduser()
    if train + rollback + bool(promote) > 1:
        raise InputError("give only one of --train, --promote and --rollback")
    if train or rollback or promote:
        request = Request("train" if train else "rollback" if rollback else "promote", promote or 0)
        write(ask(folder, request), "stderr" if as_json else "stdout")
    elif not as_json:
        write("\n".join(_table(listing(folder))))
    if as_json:
        write(json.dumps(listing(folder), indent=2))


def _table(listed: dict[str, Any]) -> Iterator[str]:
    from sdflmq_pso.report.pages import printable

    rows = [("version", "run", "finished", "clients", "state", "outcome")]
    for own in sorted([*listed["versions"], *listed["failures"][-_FAILURES:]], key=lambda own: own["run"]):
        when = own["finished"][:16].replace("T", " ")
        number, clients = (str(own.get(key, "-")) for key in ("version", "clients"))
        rows.append((number, str(own["run"]), when, clients, _state(own, listed), printable(own["reason"])))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows if len(rows) > 1 else ():
        yield "  ".join(map(str.ljust, row, widths)).rstrip()
    if not listed["live"]:
        yield "no version is live yet"
    if current := listed["current"]:
        yield f"run {current['run']} began at {current['started'][:16].replace('T', ' ')}, and has not ended"
    if listed["epsilon"]:
        yield f"privacy spent: epsilon {listed['epsilon']:.3g}"


def _state(own: dict[str, Any], listed: dict[str, Any]) -> str:
    if "version" not in own:
        return "failed"
    if own["live"]:
        return "LIVE"
    return "previous" if own["version"] == listed["previous"] else "kept" if own["folder"] else "pruned"
