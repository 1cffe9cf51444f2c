from enum import StrEnum
from typing import Annotated

from typer import Option


class Engine(StrEnum):
    auto = "auto"
    mosquitto = "mosquitto"
    amqtt = "amqtt"


def broker(
    port: Annotated[
        int, Option(envvar="SDFLMQ_PORT", help="The port on 127.0.0.1; 0 takes any free one.")
    ] = 1883,
    engine: Annotated[
        Engine, Option(envvar="SDFLMQ_ENGINE", case_sensitive=False, help="auto prefers Mosquitto.")
    ] = Engine.auto,
) -> None:
    """Run an MQTT broker on this machine's loopback, until Ctrl-C."""
    from sdflmq_pso.errors import RunError
    from sdflmq_pso.testbed.brokers import local_broker

    with local_broker(engine.value, port) as running:
        print(f"{running.engine} listens at {running.url}", flush=True)
        try:
            running.process.wait()
        except KeyboardInterrupt:
            return
        raise RunError(f"{running.engine} has stopped")
