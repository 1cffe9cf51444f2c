from pathlib import Path
from typing import Annotated

from typer import Option


def client(
    broker: Annotated[
        str, Option(envvar="SDFLMQ_BROKER", metavar="URL", help="mqtt://, mqtts://, ws:// or wss://")
    ],
    name: Annotated[str, Option("--name", envvar="SDFLMQ_NAME", help="Unique within the federation.")],
    data: Annotated[Path | None, Option(envvar="SDFLMQ_DATA", help="Without it, data is generated.")] = None,
    shard: Annotated[
        str | None, Option(envvar="SDFLMQ_SHARD", metavar="I/N", help="Use part I of N of the data.")
    ] = None,
    federation: Annotated[str, Option(envvar="SDFLMQ_FEDERATION")] = "default",
    credentials: Annotated[
        Path | None, Option(envvar="SDFLMQ_CREDENTIALS", help="This client's folder from provision.")
    ] = None,
    never_aggregate: Annotated[bool, Option("--never-aggregate", help="Only train.")] = False,
    patience: Annotated[
        float, Option(envvar="SDFLMQ_PATIENCE", help="Seconds to wait for a coordinator.")
    ] = 600.0,
    site: Annotated[
        str | None,
        Option(envvar="SDFLMQ_SITE", help="Its site, behind a bridge of your own. [default: the broker's]"),
    ] = None,
    client_id: Annotated[
        str | None, Option(envvar="SDFLMQ_CLIENT_ID", help="The MQTT client id. [default: a random one]")
    ] = None,
    publish_rate: Annotated[
        float | None, Option(envvar="SDFLMQ_PUBLISH_RATE", help="The most messages to send in any second.")
    ] = None,
    require: Annotated[
        list[str] | None,
        Option(envvar="SDFLMQ_REQUIRE", help="Refuse a job without mask, or without seal. May be repeated."),
    ] = None,
) -> None:
    """Join a federation, and train the built-in task that its coordinator names."""
    from sdflmq_pso.runtime.task_client import serve
    from sdflmq_pso.tasks import Seat, Shard
    from sdflmq_pso.transport.address import Address

    seat = Seat(name, data, Shard.parse(shard) if shard else None)
    serve(
        Address.parse(broker, credentials, site=site, client_id=client_id, publish_rate=publish_rate),
        federation,
        seat,
        aggregates=not never_aggregate,
        patience=patience,
        require=require,
    )
