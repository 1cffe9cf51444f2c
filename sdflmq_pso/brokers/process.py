"""The child process behind a local broker."""

import asyncio
import logging
import os
import subprocess
import tempfile
import threading
from pathlib import Path
from typing import Any

from sdflmq_pso.brokers.children import allow_many_files, read_commands, wait_for_dismissal

# broker/mosquitto.conf gives the reasons.
MOSQUITTO_SETTINGS = "allow_anonymous true\nset_tcp_nodelay true\nmax_queued_messages 10000\nlog_type error\n"
MOSQUITTO_ENVIRONMENT = {"MALLOC_TRIM_THRESHOLD_": "67108864"}


def _run_mosquitto(program: str, host: str, port: int, settings: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "mosquitto.conf")
        config.write_text(f"listener {port} {host}\n{MOSQUITTO_SETTINGS}{settings}\n", encoding="utf-8")
        env = MOSQUITTO_ENVIRONMENT | dict(os.environ)
        mosquitto = subprocess.Popen([program, "-c", config], stdin=subprocess.DEVNULL, env=env)

        def watch() -> None:
            wait_for_dismissal()
            mosquitto.terminate()

        threading.Thread(target=watch, daemon=True).start()
        mosquitto.wait()


async def _run_amqtt(host: str, port: int) -> None:
    from amqtt.broker import Broker
    from amqtt.errors import MQTTError
    from amqtt.mqtt.connect import ConnectPayload

    async def read_payload(reader: Any, fixed: Any, header: Any) -> Any:
        """Left alone, amqtt misreads a CONNECT of MQTT 5, and keeps the client waiting."""
        if header.proto_level != 4:
            raise MQTTError("only MQTT 3.1.1 is spoken")
        return await read_as_311(reader, fixed, header)

    class Discreet(Broker):  # type: ignore[misc]
        async def _publish_retained_messages_for_subscription(self, subscription: Any, session: Any) -> None:
            """Left alone, amqtt sends a newcomer the retained messages of everyone's subscriptions."""
            subscribers = self._subscriptions.get(subscription[0], ())
            if any(own.client_id == session.client_id for own, _ in subscribers):
                await super()._publish_retained_messages_for_subscription(subscription, session)

    read_as_311, ConnectPayload.from_stream = ConnectPayload.from_stream, read_payload
    # It reports every client that first asks for MQTT 5 as an error.
    logging.disable(logging.CRITICAL)
    config = {
        "listeners": {"default": {"type": "tcp", "bind": f"{host}:{port}"}},
        "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
    }
    broker = Discreet(config)
    await broker.start()
    await asyncio.to_thread(wait_for_dismissal)
    os._exit(0)  # It stores nothing, and its own shutdown waits for every client.


if __name__ == "__main__":
    orders = read_commands()
    allow_many_files()
    if orders["mosquitto"]:
        _run_mosquitto(orders["mosquitto"], orders["host"], orders["port"], orders["settings"])
    else:
        asyncio.run(_run_amqtt(orders["host"], orders["port"]))
