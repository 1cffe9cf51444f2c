"""Which site a client is at."""

from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol.topics import check_site
from sdflmq_pso.transport.address import Address
from sdflmq_pso.transport.credentials import SITE


def site_of(address: Address) -> str | None:
    """The site that was given, or else the one in the credentials folder."""
    return address.site or _provisioned(address)


def _provisioned(address: Address) -> str | None:
    if not (address.credentials and (path := address.credentials / SITE).is_file()):
        return None
    try:
        return check_site(path.read_text(encoding="utf-8-sig").strip())
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot read the site's name in {path}: {error}") from error
