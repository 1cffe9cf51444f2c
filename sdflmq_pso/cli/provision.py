from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


class Auth(StrEnum):
    password = "password"
    certificate = "certificate"


def provision(
    folder: Annotated[Path, Argument(help="New, or from an earlier provision.")],
    names: Annotated[list[str] | None, Argument(help="Clients to add. One that exists is kept.")] = None,
    revoke: Annotated[
        list[str] | None, Option(metavar="NAME", help="Take an identity's access away. May be repeated.")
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
        Path | None, Option(help="Where the broker's files will be copied to. [default: FOLDER/broker]")
    ] = None,
) -> None:
    """Write a private CA, an identity for each party, and Mosquitto's configuration and ACL.

    Run it again to add or revoke clients. Options that are left out then stay as they were.
    """
    import shlex

    from sdflmq_pso.security import provision as provisioning

    done = provisioning.provision(
        folder,
        names or (),
        revoke or (),
        hosts=host or None,
        port=port,
        federation=federation,
        auth=auth and auth.value,
        broker_path=broker_path and str(broker_path.absolute()),
    )
    register = done.register
    for name in done.revoked:
        print(f"revoked {name}")
    for name in done.issued:
        print(f"{name}: --credentials {shlex.quote(str(done.credentials(name)))}")
    print(f"federation {register.federation!r} at {done.url}; clients: {len(register.clients):,}")
    configuration = Path(register.broker_path or done.configuration.parent, done.configuration.name)
    if register.broker_path:
        print(f"copy {done.configuration.parent} to {register.broker_path} on the broker's machine")
    print(f"start the broker with: mosquitto -c {shlex.quote(str(configuration))}")
    print("a running broker takes up added and revoked clients on SIGHUP")
