from enum import StrEnum
from pathlib import Path, PurePath, PureWindowsPath
from typing import Annotated

from typer import Argument, Option


class Auth(StrEnum):
    password = "password"
    certificate = "certificate"


def provision(
    folder: Annotated[Path, Argument(help="New, or from an earlier provision.")],
    names: Annotated[list[str] | None, Argument(help="Clients to add. One that exists is kept.")] = None,
    revoke: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Take access from an identity, or sites/NAME. May be repeated."),
    ] = None,
    host: Annotated[
        list[str] | None,
        Option(
            help="A name or address by which clients reach the broker. May be repeated. [default: localhost]"
        ),
    ] = None,
    port: Annotated[int | None, Option(help="The broker's port. [default: 8883]")] = None,
    federation: Annotated[str | None, Option(help="[default: default]")] = None,
    auth: Annotated[Auth | None, Option(case_sensitive=False, help="[default: password]")] = None,
    broker_path: Annotated[
        str | None,
        Option(metavar="PATH", help="Where the broker's files will be copied to. [default: FOLDER/broker]"),
    ] = None,
    site: Annotated[
        str | None, Option(metavar="NAME", help="Write this site's broker too, and put NAMES at it.")
    ] = None,
    site_host: Annotated[list[str] | None, Option(help="As --host, for the site's broker.")] = None,
    site_port: Annotated[int | None, Option(help="As --port, for the site's broker.")] = None,
    site_path: Annotated[
        str | None, Option(metavar="PATH", help="As --broker-path. [default: FOLDER/sites/NAME]")
    ] = None,
    mosquitto_plugins: Annotated[
        str | None,
        Option(metavar="PATH", help="From Mosquitto 2.1: its plugins' folder at the hub, or at the --site."),
    ] = None,
    topic: Annotated[
        list[str] | None,
        Option(
            metavar="FILTER",
            help="Let the gateways NAMES read these sensors' topics and answer them. May be repeated.",
        ),
    ] = None,
    answers: Annotated[
        str | None, Option(metavar="PREFIX", help="With --topic: where they answer. [default: answers]")
    ] = None,
    home_assistant: Annotated[
        bool, Option("--home-assistant", help="With --topic: let them publish Home Assistant's discovery.")
    ] = False,
) -> None:
    """Write a private CA, an identity for each party, and Mosquitto's configuration and ACL.

    Run it again to add or revoke clients and sites. Options that are left out then stay as they were.
    So do the lines that you have added to Mosquitto's files.
    """
    from sdflmq_pso.protocol.topics import COORDINATOR
    from sdflmq_pso.security import provision as provisioning
    from sdflmq_pso.transport.credentials import SEAL_KEY

    plugins = _absolute(mosquitto_plugins)
    sensors = {"topics": topic, "answers": answers, "home_assistant": home_assistant}
    done = provisioning.provision(
        folder,
        names or (),
        revoke or (),
        hosts=host or None,
        port=port,
        federation=federation,
        auth=auth and auth.value,
        broker_path=_absolute(broker_path),
        plugins=None if site else plugins,
        site=site,
        sensors={name: given for name, given in sensors.items() if given},
        site_settings={
            "hosts": site_host or None,
            "port": site_port,
            "broker_path": _absolute(site_path),
            "plugins": plugins if site else None,
        },
    )
    register = done.register
    for name in done.revoked:
        print(f"revoked {name}")
    for name in done.issued:
        print(f"{name}: --credentials {_quoted(done.credentials(name))}")
    for name, files in done.resealed.items():
        print(f"{name}: copy its new {' and '.join(files)} from {_quoted(done.credentials(name))}")
    if SEAL_KEY in done.resealed.get(COORDINATOR, ()):
        print("a coordinator that has keys seals its runs: give it --no-seal until every client has its keys")
    print(f"federation {register.federation!r} at {done.url}; clients: {len(register.clients):,}")
    for place in (None, *register.sites):
        broker = register.sites[place] if place else register
        if place:
            print(f"site {place!r} at {broker.node}; clients: {len(register.at(place)):,}")
        if broker.broker_path:
            print(f"copy {done.broker_folder(place)} to {broker.broker_path} on the broker's machine")
        path = done.broker_path(place) if broker.broker_path else done.broker_folder(place)
        print(f"start the broker with: mosquitto -c {_quoted(path / 'mosquitto.conf')}")
    print("a running broker takes up added and revoked clients on SIGHUP")


def _absolute(text: str | None) -> str | None:
    """A path that is absolute on any system stays as it is, since it may be another machine's."""
    from sdflmq_pso.security.provision.register import remote_path

    if text is None:
        return None
    return str(path if (path := remote_path(text)).is_absolute() else Path(text).absolute())


def _quoted(path: PurePath) -> str:
    import shlex
    from subprocess import list2cmdline

    return list2cmdline([str(path)]) if isinstance(path, PureWindowsPath) else shlex.quote(str(path))
