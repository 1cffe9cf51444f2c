import json
import shutil
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from sdflmq_pso.errors import InputError, RunError

if TYPE_CHECKING:
    from sdflmq_pso.runtime.watch_view import Picture


def status(
    broker: Annotated[str, Option(envvar="SDFLMQ_BROKER", metavar="URL", help="mqtt://host:port")],
    federation: Annotated[
        str | None, Option(envvar="SDFLMQ_FEDERATION", help="Show this one's round, members and tree.")
    ] = None,
    credentials: Annotated[
        Path | None, Option(envvar="SDFLMQ_CREDENTIALS", help="An operator's folder from provision.")
    ] = None,
    client_id: Annotated[
        str | None,
        Option(envvar="SDFLMQ_CLIENT_ID", metavar="ID", help="The MQTT client id. [default: a random one]"),
    ] = None,
    follow: Annotated[bool, Option("--follow", help="Show one federation live, until its run ends.")] = False,
    stop: Annotated[
        bool, Option("--stop", help="Ask one federation's run to stop. It can be resumed.")
    ] = False,
    as_json: Annotated[bool, Option("--json", help="Print JSON: with --follow, a line a change.")] = False,
) -> None:
    """List a broker's federations, or show, follow or stop one."""
    from sdflmq_pso.protocol.topics import DEFAULT_FEDERATION
    from sdflmq_pso.report import terminal
    from sdflmq_pso.runtime import watch
    from sdflmq_pso.transport.address import Address

    address = Address.parse(broker, credentials, client_id=client_id)
    # An empty name, as from an unset shell variable, is refused: it must not stop the default federation.
    name = DEFAULT_FEDERATION if federation is None else federation
    if follow and stop:
        raise InputError("--stop waits for the run's end by itself: leave out --follow")
    if follow:
        _show_live(watch.follow(address, name), as_json)
    elif stop or federation is not None:
        picture = (watch.stop if stop else watch.look)(address, name)
        print(picture.model_dump_json() if as_json else terminal.screen(picture, 100))
    elif as_json:
        print(json.dumps([listing.model_dump(mode="json") for listing in watch.federations(address)]))
    else:
        listings = watch.federations(address)
        print(terminal.table(listings) if listings else f"{address} has no federation")


def _show_live(pictures: Iterable["Picture"], as_json: bool) -> None:
    from rich.live import Live
    from rich.text import Text

    from sdflmq_pso.report import terminal

    if as_json or not sys.stdout.isatty():
        last = None
        for picture in pictures:
            # A heartbeat that only moves the clock on is no change.
            news = picture.model_dump(exclude={"updated"}) if as_json else terminal.headline(picture)
            if news != last:
                print(
                    picture.model_dump_json() if as_json else f"{news}  at {time.strftime('%H:%M:%S')}",
                    flush=True,
                )
            last = news
    else:
        with Live(auto_refresh=False) as live:
            for picture in pictures:
                live.update(Text(terminal.screen(picture, shutil.get_terminal_size().lines)), refresh=True)
    if picture.state == "failed":
        raise RunError(f"the run failed: {picture.reason}")
