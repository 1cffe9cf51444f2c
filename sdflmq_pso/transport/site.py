"""Which site a client is at."""

from contextlib import closing

from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol.topics import check_site
from sdflmq_pso.transport.address import Address
from sdflmq_pso.transport.connection import Connection
from sdflmq_pso.transport.credentials import SITE

# A site's broker keeps a retained message one level below. Bridges carry only `sdflmq/v1`.
ANNOUNCEMENTS = "sdflmq/site"


def site_of(address: Address) -> str | None:
    """The site that was given, or else the one in the credentials folder, or else the broker's own.

    Asking the broker takes a short connection, which fails as any other would.
    """
    return address.site or _provisioned(address) or _announced(address)


def _provisioned(address: Address) -> str | None:
    if not (address.credentials and (path := address.credentials / SITE).is_file()):
        return None
    try:
        return check_site(path.read_text(encoding="utf-8-sig").strip())
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot read the site's name in {path}: {error}") from error


def _announced(address: Address) -> str | None:
    # A client that may fail over to another broker could not reach its site's aggregators from there.
    # A broker that prescribes client ids is a hosted one, which would refuse the question.
    if len(address.nodes) > 1 or address.client_id:
        return None
    topics: set[str] = set()
    # The second has no messages. Mosquitto confirms it after the retained messages of the first.
    filters = [f"{ANNOUNCEMENTS}/+", ANNOUNCEMENTS]
    connection = Connection(address, [], on_message=lambda topic, _: topics.add(topic), optional=filters)
    with closing(connection):
        connection.open()
    names = sorted(topic.rpartition("/")[2] for topic in topics - {ANNOUNCEMENTS})
    if len(names) > 1:
        raise InputError(
            f"the broker at {address} announces the sites {names!r:.200}: choose one with --site"
        )
    return check_site(names[0]) if names else None
