from typing import Any

from sdflmq_pso.cli.options import LOCAL, REMOTE, RUN, as_arguments, with_options


@with_options(LOCAL | RUN)
def run(**given: Any) -> None:
    """Run a whole federation on this machine. The default task is mlp."""
    _carry_out(given, local=True)


@with_options(REMOTE | RUN)
def coordinator(**given: Any) -> None:
    """Coordinate the clients that join at --broker. Without --task, they bring their own model."""
    _carry_out(given, local=False)


def _carry_out(given: dict[str, Any], *, local: bool) -> None:
    from sdflmq_pso.api.runs import coordinate_with, run_with, settle
    from sdflmq_pso.cli.progress import describe, progress

    settings = settle(given.pop("config"), as_arguments(given), local=local)
    with progress(settings.rounds) as on_round:
        result = (run_with if local else coordinate_with)(settings, on_round)
    print(describe(result))
