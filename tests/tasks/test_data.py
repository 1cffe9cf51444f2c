import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from sdflmq_pso.cli.data import data
from sdflmq_pso.errors import InputError, RunError
from sdflmq_pso.tasks.downloads import DATA_SETS, DataSet
from tests.needs import shared_data

HELLO = b"hello\n"
SUMS = {"a.csv": (hashlib.sha256(HELLO).hexdigest(),), "b.csv": ("ce013625030ba8dba906f756967f9e9ca394464a",)}


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The folder of a local server, which stands in for the source of `traffic`."""
    folder = tmp_path / "served"
    folder.mkdir()
    for name in SUMS:
        (folder / name).write_bytes(HELLO)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setitem(
            DATA_SETS, "traffic", DataSet(f"http://127.0.0.1:{server.server_port}", "By A.", SUMS)
        )
        yield folder
        server.shutdown()


def test_files_are_fetched_once_and_credited(served, tmp_path, capsys):
    data(["traffic"], tmp_path)
    assert (tmp_path / "traffic" / "b.csv").read_bytes() == HELLO
    assert "By A." in capsys.readouterr().out
    assert "By A." in (tmp_path / "traffic" / "CREDIT.txt").read_text()
    (served / "b.csv").unlink()
    data(["traffic"], tmp_path)
    assert capsys.readouterr().out.count("checked ") == 2


@pytest.mark.parametrize(
    ("damage", "cause"),
    [(lambda path: path.write_bytes(b"hel"), "published sum"), (lambda path: path.unlink(), "404")],
)
def test_a_bad_download_leaves_nothing_of_itself(served, tmp_path, damage, cause):
    damage(served / "b.csv")
    with pytest.raises(RunError, match=cause):
        data(["traffic"], tmp_path)
    assert [path.name for path in (tmp_path / "traffic").iterdir()] == ["a.csv"]


def test_a_users_own_file_is_kept(served, tmp_path):
    (tmp_path / "traffic").mkdir()
    (tmp_path / "traffic" / "a.csv").write_text("mine")
    with pytest.raises(InputError, match="not the published file"):
        data(["traffic"], tmp_path)
    assert (tmp_path / "traffic" / "a.csv").read_text() == "mine"


def test_the_real_tables_pass_their_pinned_sums_from_a_mirror(served, tmp_path):
    for path in shared_data("maintenance-100").glob("*.csv"):
        (served / path.name).write_bytes(path.read_bytes())
    with pytest.raises(RunError, match=r"PdM_telemetry\.csv: 404"):
        data(["maintenance"], tmp_path, DATA_SETS["traffic"].url)
    assert len(list((tmp_path / "maintenance").iterdir())) == 4


def test_a_download_without_end_is_stopped(served, tmp_path, monkeypatch):
    monkeypatch.setattr("sdflmq_pso.tasks.downloads._LARGEST", 1000)
    (served / "a.csv").write_bytes(bytes(1 << 18))
    with pytest.raises(RunError, match="far larger"):
        data(["traffic"], tmp_path)


def test_an_unknown_set_lists_the_choices(tmp_path):
    with pytest.raises(InputError, match="choose from traffic, maintenance"):
        data(["cars"], tmp_path)
