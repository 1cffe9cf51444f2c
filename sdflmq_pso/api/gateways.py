"""The commands of a gateway as functions."""

import threading
from pathlib import Path
from typing import Any

from sdflmq_pso.errors import InputError, require_extras
from sdflmq_pso.settings.config_file import read_config
from sdflmq_pso.settings.gateway import GatewaySettings, ReplaySettings


def run_gateway(
    broker: str | None = None,
    *,
    stop: threading.Event | None = None,
    config: Path | str | None = None,
    **settings: Any,
) -> None:
    """Keep the readings of sensors' topics, train on them, and answer each with the live version.

    This is `sdflmq-pso client --sensors`, and takes that command's options as keywords. It needs `name`,
    `sensors`, `topic` and `state`. It runs until `stop` is set, or until Ctrl-C.
    """
    from sdflmq_pso.gateway import run

    own = GatewaySettings.gather(_given(broker=broker, **settings), config)
    if not own.sensors:
        raise InputError("a gateway needs its sensors' broker: give sensors=URL")
    run.run_gateway(own, stop)


def replay(file: Path | str, *, config: Path | str | None = None, **settings: Any) -> int:
    """Publish a table's rows as a sensor would, and return their number once the broker has them all.

    This is `sdflmq-pso replay`, and takes that command's options as keywords. It needs `sensors` and `topic`.
    """
    require_extras("replay", "tables")
    from sdflmq_pso.gateway import replay

    # A variable of that name holds the params of a run.
    variables = {name: own for name, own in ReplaySettings.environment().items() if name != "params"}
    own = ReplaySettings.checked(read_config(config) | variables | _given(**settings))
    return replay.replay(Path(file).expanduser(), own)


def _given(**settings: Any) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}
