"""The two public data sets: where they are pinned, their sums, and whom to credit."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from io import FileIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import quote

import pooch

from sdflmq_pso.errors import InputError, RunError

_LARGEST = 200 << 20  # bytes; the largest real file has 80 MB


@dataclass(frozen=True)
class DataSet:
    """`sums` holds each file's right sums: SHA-256 or, when 40 digits long, a git blob id."""

    url: str
    credit: str
    sums: Mapping[str, tuple[str, ...]]


DATA_SETS = {
    "traffic": DataSet(
        "https://raw.githubusercontent.com/CityPulse/Resource-Manager/"
        "aa670fa89d5e086a98ade3ccc152518be55abf2e/wrapper_dev/aarhus_traffic/historicdata",
        "Road traffic by Open Data Aarhus, through the CityPulse EU FP7 project (CC0 or CC BY 4.0).",
        {
            "trafficData158324.csv": ("58784f2096fbfd0726dd5f9309068c8e70cb241ef014afb08d0a61c48df97e0e",),
            "trafficData158715.csv": ("967701a0308ac712939b81f7f61a2978e725719f2a26c57db22b6888e752c4f6",),
            "trafficData171969.csv": ("38308cef483fa3db3ac8485e3cbf39c0bb316bf03eef22c06dd618a61476dffe",),
            "trafficData178793.csv": ("058074c1b6164bc04905192744ee3fd94fd69eb5cc676060164663206dbd3e7c",),
            "trafficData179148.csv": ("bba3d0b75dbffbc2a3a799cfa2f7be05c0b033e7c8b452214f9bddf66023aa26",),
            "trafficData180573.csv": ("f7f664e10489b24ba1f25a2639c267a4483f1c51dd3912c7f63b5e1a45ad224a",),
            "trafficData180926.csv": ("1f5ed24d4fbce7319f10d29ded0221184d3acbf785878fd4d316f542d0055b72",),
            "trafficData181277.csv": ("3a333f7024e91581266b90c9ad303ab4ece92904bfafafee1dfa4f14c2572253",),
            "trafficData182901.csv": ("e34babb00d130f7be7a3b1a437357f84e120a07ddb542ddbfd5f364371c93b68",),
            "trafficData184703.csv": ("74184085fde5b905efff6e90c6704ffb8e96090c46cd0c67aa520f64575a1c3a",),
            "trafficData187562.csv": ("3d40fe977d572595d19b02dbb7c27f14e461a2b6e0b6588f095dfff2a415b463",),
            "trafficData190259.csv": ("69a49759f35150d353d23e0583bcd15f149ca75950e70db462c282ba895ef469",),
            "trafficData190609.csv": ("3c52eeec93559d18a9f4373ab9fc287c62955f61db6adf2297a6126789a72bde",),
            "trafficData190934.csv": ("0f5e7e6bf735a45f181b12c6d1c4568ec4451333d17701fb01d7a3fb080b7aea",),
            "trafficData193430.csv": ("bee0944048dcd83dcc01dcbc289ff7107d06964201239bf1b7332c17e0cb126c",),
            "trafficData195204.csv": ("e2502396c2b6bf0d0cf8c6dc2d90d67a33ac6df4e60065f910d82f36389f282d",),
            "trafficData197544.csv": ("012afa79641863bdac0177cfc0d9be4636ac8c20b697ea123427b2a156a17eb6",),
            "trafficData203981.csv": ("c6d8a0584f952b946993d3d4e1f9cf4e3ab6a2ad79bf850bddf3bf46ba767ed4",),
        },
    ),
    "maintenance": DataSet(
        "https://raw.githubusercontent.com/microsoft/sqlworkshops/3090d74a34e2cd6a04677b0f3629092f352b33da/"
        + quote("SQLServerAndAzureMachineLearning/ML Services for SQL Server/data"),
        "Simulated predictive-maintenance data, by Microsoft, from the repository microsoft/sqlworkshops.",
        # The small tables are published with CRLF line ends and with LF.
        {
            "PdM_errors.csv": (
                "9c2a2a010ad77227e2bb0c94e7971bca78810790ddd1f28a8bee4f12c2f62370",
                "585ce81fe71a71091f554045fd31de5fdfbda959150f2f76b26f8901c3b4e812",
            ),
            "PdM_failures.csv": (
                "0c6c31a4fd52ef2df95ad7c44e8b0c8c32917bcef29ba5a1ba3ba45531ded3b7",
                "6715d70a5fdd71196be4c98bbc9075438869270a0893f0b3b3f945dbef9bc59f",
            ),
            "PdM_machines.csv": (
                "5e8e1571c4999bf88abb7cae3925964c218d946fe851a9a100bb3d19330652bc",
                "711f25f2e88ebd77ba1633f347edb0fd8144bfd7a1ff1ba30fe245e7e04dafb0",
            ),
            "PdM_maint.csv": (
                "481ed4e155f609e6ca6130754d2c035453093902a507cce5b3f3e235995f1db6",
                "a1e853a87d4f94badf92597b8665e7059e432272e6c9a1006f8476466ac4c639",
            ),
            "PdM_telemetry.csv": ("c525d7a5f4654e473120c3b3129dc050a2427659",),
        },
    ),
}


def fetch(data_set: DataSet, folder: Path, mirror: str | None = None) -> Iterator[tuple[Path, bool]]:
    """Yield each file and whether it was downloaded now. A file appears only whole and checked."""
    base = (mirror or data_set.url).rstrip("/")
    if not base.startswith(("http://", "https://")):
        raise InputError(f"a mirror is an http:// or https:// address, got {base!r}")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, sums in data_set.sums.items():
            path, wanted = folder / name, not (folder / name).exists()
            if wanted:
                _download(f"{base}/{name}", path, sums)
            elif not _matches(path, sums):
                raise InputError(f"{path} is not the published file: move it away, or choose another --out")
            yield path, wanted
        (folder / "CREDIT.txt").write_text(f"{data_set.credit}\n{data_set.url}\n", encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror or error}") from None


class _Capped(FileIO):
    def write(self, chunk: Any, /) -> int:
        if self.tell() > _LARGEST:
            raise ValueError("it is far larger than the published file")
        return super().write(chunk)


def _download(url: str, path: Path, sums: tuple[str, ...]) -> None:
    """pooch's own check takes one sum a file, and no git blob id."""
    with TemporaryDirectory(prefix=".", dir=path.parent) as scratch:
        fetched = Path(scratch) / path.name
        with _Capped(fetched, "w") as stream:
            try:
                pooch.HTTPDownloader(chunk_size=1 << 16)(url, stream, None)
            except (OSError, ValueError) as error:
                raise RunError(f"cannot fetch {url}: {error}") from None
        if not _matches(fetched, sums):
            raise RunError(f"{url} does not have its published sum, so it was not kept")
        fetched.replace(path)


def _matches(path: Path, sums: tuple[str, ...]) -> bool:
    content = path.read_bytes()
    blob = hashlib.sha1(b"blob %d\0" % len(content))
    blob.update(content)
    return blob.hexdigest() in sums or hashlib.sha256(content).hexdigest() in sums
