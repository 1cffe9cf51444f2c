"""Fleet files, and what a host lacks for them. None of this needs an engine."""

from collections import Counter

import pytest
import yaml

from sdflmq_pso.errors import InputError
from sdflmq_pso.simulation.fleet_file import load_fleet
from sdflmq_pso.simulation.fleet_host import lacks
from sdflmq_pso.transport.address import Node
from sdflmq_pso.transport.bridge import bridge
from tests.needs import ROOT

GB = 1 << 30
HOST = {"NCPU": 2, "MemTotal": 16 * GB, "CpuCfsQuota": True, "MemoryLimit": True, "SwapLimit": True}


@pytest.mark.parametrize(
    ("name", "large", "medium", "small"),
    [
        ("default", (0.6, 2048, 0), (0.25, 1024, 0), (0.1, 512, 0)),
        ("paper", (3, 2048, 0), (1, 1024, 1024), (1, 64, 2048)),
        ("edge", (0.6, 2048, 0), (0.25, 1024, 0), (0.1, 64, 0)),
    ],
)
def test_the_three_fleets(name, large, medium, small):
    clients = load_fleet(name, ROOT).clients
    sizes = [(limits.cpus, limits.mem_limit >> 20, limits.swap >> 20) for limits in clients.values()]
    assert Counter(sizes) == {large: 1, medium: 2, small: 7}
    assert list(clients) == sorted(clients)
    assert sizes[:3] == [small] * 3
    services = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]
    assert [service["extends"]["service"] for service in services.values() if "extends" in service] == [
        *clients
    ]


@pytest.mark.parametrize(
    ("name", "host", "swap", "expected"),
    [
        ("default", {}, 0, []),
        ("edge", {}, 0, []),
        ("paper", {"NCPU": 12}, 4 * GB, []),
        ("paper", {"NCPU": 12}, None, []),
        ("paper", {"NCPU": 12}, GB, [("of swap and the host has 1 GB", True)]),
        ("paper", {}, 4 * GB, [("needs 3 cores and the host has 2", True), ("may use 12 cores", False)]),
        ("default", {"NCPU": 1}, 0, [("may use 1.8 cores and the host has 1", False)]),
        ("default", {"MemTotal": 4 * GB}, 0, [("7.5 GB of memory and the host has 4 GB", False)]),
        ("default", {"CpuCfsQuota": False}, 0, [("does not enforce CPU limits", False)]),
    ],
)
def test_what_a_host_lacks(name, host, swap, expected):
    found = lacks(load_fleet(name, ROOT), HOST | host, swap)
    for lack, (words, fatal) in zip(found, expected, strict=True):
        assert words in lack.what
        assert lack.fatal == fatal


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "under 'services'"),
        ("services: {a: [", "cannot read"),
        ("services: {}", "at least 1"),
        ("services: {a: {cpus: 1}}", "mem_limit is missing"),
        ("services: {a: {cpus: 0, mem_limit: 1g}}", "cpus"),
        ("services: {a: {cpus: 1, mem_limit: plenty}}", "'plenty' is not a size"),
        ("services: {a: {cpus: 1, mem_limit: 1g, memswap_limit: 64m}}", "memory plus swap"),
        ("services: {a: {cpus: 1, mem_limit: 1g, privileged: true}}", "privileged' is not a known"),
        ("services: {--data: {cpus: 1, mem_limit: 1g}}", "--data"),
        ("services: {Broker: {cpus: 1, mem_limit: 1g}}", "cannot be called"),
    ],
)
def test_a_bad_file_gets_one_line(tmp_path, text, cause):
    (tmp_path / "fleet.yaml").write_text(text)
    with pytest.raises(InputError, match=cause) as caught:
        load_fleet(str(tmp_path / "fleet.yaml"), ROOT)
    assert "\n" not in str(caught.value)


def test_sizes_as_people_write_them(tmp_path):
    (tmp_path / "fleet.yaml").write_text("services: {a: {cpus: '0.5', mem_limit: 0.5 GB, memswap_limit: 1G}}")
    limits = load_fleet(str(tmp_path / "fleet.yaml"), ROOT).clients["a"]
    assert (limits.cpus, limits.mem_limit, limits.swap) == (0.5, GB // 2, GB // 2)


@pytest.mark.parametrize(
    ("path", "site", "hub"),
    [("compose/site.conf", "SITE", "hub"), ("broker/bridge-site-b.conf", "b", "127.0.0.1")],
)
def test_a_shipped_bridge_is_the_one_that_the_command_writes(path, site, hub):
    assert "\n".join(bridge(site, [Node(hub, 1883, tls=False)], {})) in (ROOT / path).read_text()
