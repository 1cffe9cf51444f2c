from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option


class Engine(StrEnum):
    auto = "auto"
    mosquitto = "mosquitto"
    amqtt = "amqtt"


def broker(
    port: Annotated[int, Option(envvar="SDFLMQ_PORT", help="The port; 0 takes any free one.")] = 1883,
    engine: Annotated[
        Engine, Option(envvar="SDFLMQ_ENGINE", case_sensitive=False, help="auto prefers Mosquitto.")
    ] = Engine.auto,
    host: Annotated[
        str, Option(envvar="SDFLMQ_HOST", help="The address to listen on; 0.0.0.0 is all of this machine's.")
    ] = "127.0.0.1",
    site: Annotated[
        str | None, Option(envvar="SDFLMQ_SITE", metavar="NAME", help="Be this site's broker. Needs --hub.")
    ] = None,
    hub: Annotated[
        str | None, Option(envvar="SDFLMQ_HUB", metavar="URL", help="The broker of the coordinator.")
    ] = None,
    credentials: Annotated[
        Path | None, Option(envvar="SDFLMQ_CREDENTIALS", help="A folder with the site's identity at the hub.")
    ] = None,
    client_id: Annotated[
        str | None, Option(envvar="SDFLMQ_CLIENT_ID", help="The site's MQTT client id at the hub.")
    ] = None,
    publish_rate: Annotated[
        float | None, Option(envvar="SDFLMQ_PUBLISH_RATE", help="The hub's quota of messages a second.")
    ] = None,
    byte_rate: Annotated[
        float | None, Option(envvar="SDFLMQ_BYTE_RATE", help="The hub's quota of bytes a second.")
    ] = None,
) -> None:
    """Run an MQTT broker without passwords, until Ctrl-C: alone, or as a site's with a bridge to the hub."""
    import logging

    from sdflmq_pso.brokers.local import local_broker
    from sdflmq_pso.brokers.sites import site_broker
    from sdflmq_pso.errors import InputError, RunError
    from sdflmq_pso.transport.address import Address, is_loopback

    if (site is None) != (hub is None):
        raise InputError("a site's broker needs both --site NAME and --hub URL")
    if site is None or hub is None:
        starting = local_broker(engine.value, port, host)
    elif engine == Engine.amqtt:
        raise InputError("a site's broker needs Mosquitto, since amqtt has no bridge")
    else:
        address = Address.parse(
            hub, credentials, client_id=client_id, publish_rate=publish_rate, byte_rate=byte_rate
        )
        starting = site_broker(site, address, port, host)
    with starting as running:
        if not is_loopback(host):
            logging.getLogger(__name__).warning(
                "warning: this broker has no passwords, so anyone who can reach %s can join, read every "
                "model and stop a run; `sdflmq-pso provision` writes one with passwords and TLS",
                "this machine" if host in ("0.0.0.0", "::") else host,
            )
        print(f"{running.engine} listens at {running.url}", flush=True)
        try:
            running.process.wait()
        except KeyboardInterrupt:
            return
        raise RunError(f"{running.engine} has stopped")
