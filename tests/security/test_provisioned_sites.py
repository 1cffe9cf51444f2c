"""A hub and two sites from `provision`, on three Mosquittos."""

from pathlib import Path

import pytest
from typer.testing import CliRunner

from sdflmq_pso.brokers.local import free_port
from sdflmq_pso.cli import app
from sdflmq_pso.errors import Error, InputError
from sdflmq_pso.protocol.topics import COORDINATOR, Topics
from sdflmq_pso.security.provision import provision
from sdflmq_pso.transport.address import Address
from sdflmq_pso.transport.site import site_of
from tests.brokers.servers import Party, await_passage, federate, mosquitto, running

HUB, NORTH, SOUTH = (Topics("default", site) for site in (None, "north", "süd"))
PLACES = {"ann": "north", "bob": "north", "cyd": "süd", "dan": None}


class Estate:
    """A federation that had no sites at first."""

    def __init__(self, folder, auth):
        provision(folder, ["ann", "dan"], port=free_port(), auth=auth)
        for site, names in (("north", ["ann", "bob"]), ("süd", ["cyd"])):
            self.done = provision(folder, names, site=site, site_settings={"port": free_port()})
        self.brokers = {None: self.done.register, **self.done.register.sites}
        self.servers = [
            mosquitto(self.done.broker_folder(site) / "mosquitto.conf", broker.port)
            for site, broker in self.brokers.items()
        ]

    def login(self, name):
        return {
            "broker": str(self.brokers[PLACES.get(name)].node),
            "credentials": self.done.credentials(name),
        }

    def party(self, name, *subscriptions):
        url, credentials = self.login(name).values()
        return Party(url, subscriptions, credentials)


@pytest.fixture(scope="module", params=["password", "certificate"])
def estate(request, tmp_path_factory):
    estate = Estate(tmp_path_factory.mktemp("an estate"), request.param)
    with running(estate.servers[0]), running(*estate.servers[1:]):
        for name, topics in (("ann", NORTH), ("cyd", SOUTH)):
            with estate.party(name) as speaker, estate.party(COORDINATOR, HUB.from_sites()) as listener:
                await_passage(speaker, listener, topics.timing(name))
        yield estate


def test_a_run_has_the_clients_of_both_sites_and_of_the_hub(estate, tmp_path):
    assert {name: site_of(Address.parse(*estate.login(name).values())) for name in PLACES} == PLACES
    clients = {name: estate.login(name) for name in PLACES}
    federate(tmp_path, estate.done.url, clients, credentials=estate.done.credentials(COORDINATOR))


def test_a_site_cannot_speak_for_anothers_clients_or_read_their_mail(estate, tmp_path):
    for name, text in estate.brokers["north"].secrets.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "ca.crt").write_bytes((estate.done.broker_folder() / "ca.crt").read_bytes())
    foreign = [
        HUB.member("ann"),
        SOUTH.member("cyd"),
        NORTH.member("cyd"),
        HUB.member("cyd"),
        NORTH.inbox(COORDINATOR, "dan"),
    ]
    with (
        Party(estate.done.url, ["sdflmq/v1/default/down/#", HUB.role("+")], tmp_path) as north,
        estate.party(COORDINATOR, HUB.from_sites(), HUB.member("+")) as coordinator,
    ):
        for topic in foreign:
            north.publish(topic, b"forged")
            assert topic in str(north.errors.get(timeout=10))
        north.publish(NORTH.member("ann"), b"end")
        assert not coordinator.hear_up_to(b"end")
        for topic in (SOUTH.role("cyd"), SOUTH.model, HUB.role("dan")):
            coordinator.publish(topic, b"private")
        coordinator.publish(NORTH.role("ann"), b"end")
        assert not north.hear_up_to(b"end")


def test_a_client_cannot_speak_for_its_neighbour(estate):
    with estate.party("ann") as ann:
        for topic in (NORTH.member("bob"), NORTH.aggregator(0, "ann", "bob"), NORTH.model, HUB.member("ann")):
            ann.publish(topic, b"forged")
            assert topic in str(ann.errors.get(timeout=10))


def test_a_client_has_no_rights_at_another_broker(estate):
    for place in (None, "süd"):
        echoes = [HUB.inbox("ann", "ann")]
        party = Party(str(estate.brokers[place].node), echoes, estate.done.credentials("ann"), echoes)
        with pytest.raises(Error, match=r"refused the connection|does not let"):
            party.connection.open()


def test_a_secret_that_is_replaced_stays_at_its_site_and_a_revoked_site_takes_its_clients(tmp_path):
    first = provision(tmp_path, ["ann", "bob"], site="north").register.sites["north"]
    assert provision(tmp_path, ["ann"], ["ann"]).register.at("north").keys() == {"ann", "bob"}
    assert (tmp_path / "clients" / "ann" / "site").read_text() == "north\n"
    assert provision(tmp_path, ["cyd"]).register.sites["north"] == first
    renewed = provision(tmp_path, revoke=["sites/north"], site="north").register
    assert renewed.sites["north"].secrets != first.secrets
    assert renewed.clients == ["ann", "bob", "cyd"]
    assert provision(tmp_path, revoke=["sites/north"]).register.clients == ["cyd"]
    assert "north" not in (tmp_path / "broker" / "acl").read_text()
    assert not list((tmp_path / "sites").iterdir())


def test_each_broker_gets_the_paths_of_its_own_system(tmp_path):
    hub = ["--host", "hub.example", "--broker-path", "/etc/hub"]
    site = ["--site", "north", "--site-host", "north.example", "--site-path", r"C:\My Site"]
    words = ["provision", str(tmp_path), "ann", *hub, *site, "--mosquitto-plugins", r"C:\Mosquitto"]
    output = CliRunner().invoke(app, words, catch_exceptions=False).output
    assert r'mosquitto -c "C:\My Site\mosquitto.conf"' in output
    assert "acl_file /etc/hub/acl" in (tmp_path / "broker" / "mosquitto.conf").read_text().splitlines()
    lines = (tmp_path / "sites" / "north" / "mosquitto.conf").read_text().splitlines()
    at = lines.index(r"global_plugin C:\Mosquitto\mosquitto_acl_file.dll")
    assert lines[at + 1] == r"plugin_opt_acl_file C:\My Site\acl"
    assert not [line for line in lines if line.startswith(("acl_file", "password_file"))]


def test_a_file_that_cannot_be_replaced_is_named_and_the_same_command_mends_it(tmp_path, monkeypatch):
    provision(tmp_path, ["ann"])
    replace = Path.replace

    def unless_open(draft, target):
        if target.name == "acl":
            raise PermissionError(13, "Access is denied")
        return replace(draft, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", unless_open)
        with pytest.raises(InputError, match=r"acl: Access is denied; close"):
            provision(tmp_path, ["bob"])
    assert not list((tmp_path / "broker").glob(".*"))
    assert provision(tmp_path, ["bob"]).issued == ["bob"]
