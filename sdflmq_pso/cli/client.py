import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from sdflmq_pso.cli.options import with_options


@with_options(settings="sdflmq_pso.settings.gateway:GatewaySettings", config=False)
def client(
    config: Annotated[Path | None, Option(help="A TOML file of this client's settings.")] = None,
    never_aggregate: Annotated[bool, Option("--never-aggregate", help="Only train.")] = False,
    **given: Any,
) -> None:
    """Join a federation, and train the built-in task that its coordinator names.

    With --sensors it is a gateway: it keeps its sensors' readings, trains on them, and answers each one.
    """
    from sdflmq_pso.runtime.task_client import serve
    from sdflmq_pso.settings.gateway import GatewaySettings
    from sdflmq_pso.tasks import ClientData, Shard

    given["aggregates"] = False if never_aggregate else None
    settings = GatewaySettings.gather({key: own for key, own in given.items() if own is not None}, config)
    if settings.sensors:
        from sdflmq_pso.gateway.run import run_gateway

        # An answer needs the interpreter several times, and training would keep it for 5 ms each time.
        sys.setswitchinterval(0.0005)
        run_gateway(settings)
        return
    shard = Shard.parse(settings.shard) if settings.shard else None
    serve(settings, ClientData(settings.name, settings.data, shard))
