import numpy as np
import pandas as pd
import pytest

from sdflmq_pso.errors import InputError
from sdflmq_pso.tasks import ClientData, Shard
from sdflmq_pso.tasks.tables.spelling import Spelling
from sdflmq_pso.tasks.traffic.task import TASK, TrafficParams, read_sensor, splits
from tests.needs import shared_data
from tests.tasks.fedavg import Federation


def write(path, counts):
    times = pd.date_range("2024-01-01", periods=len(counts), freq="5min")
    pd.DataFrame({"TIMESTAMP": times, "vehicleCount": counts}).to_csv(path, index=False)
    return path


def test_next_equals_last_is_the_reference_figure():
    federation = Federation("traffic", shared_data("traffic"), neurons=1)
    assert len(federation.clients) == 18
    assert federation.scores()["rmse_last"] == pytest.approx(2.943, abs=5e-4)


def test_the_nine_column_layout_is_learnt_with_its_dead_sensor():
    scores = Federation("traffic", shared_data("traffic-nine-columns"), windows=4096).train(5).scores()
    assert scores["rmse"] < scores["rmse_last"]


def test_rows_are_sorted_and_the_first_of_a_time_is_kept(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("TIMESTAMP,vehicleCount\n2024-01-02,5\n2024-01-01,3\n2024-01-02,9\n2024-01-03,\n")
    assert read_sensor(path, Spelling()).counts.tolist() == [3, 5]


def test_windows_precede_their_target_and_the_scale_ignores_test_rows(tmp_path):
    client = ClientData("a", write(tmp_path / "a.csv", np.arange(112)))
    data, scale = splits(client, TrafficParams()), TASK.survey(client, {})["scales"]["a"]
    assert scale == {"mean": 45.5, "std": pytest.approx(np.arange(92).std())}
    assert (len(data.train), len(data.test)) == (80, 20)
    inputs, target = data.test.batch(slice(1))
    counts = np.append(inputs[0, :, 0], target) * scale["std"] + scale["mean"]
    np.testing.assert_allclose(counts, np.arange(80, 93), atol=1e-4)
    assert len(splits(client, TrafficParams(windows=7)).train) == 7


def test_files_and_shards_are_dealt_out(tmp_path):
    for name, rows in (("road 10", 112), ("road+2", 62), ("road 1", 212)):
        write(tmp_path / f"{name}.CSV", np.ones(rows, int))
    assert [client.name for client in TASK.seats(tmp_path, 2, {})] == ["road-1", "road-10"]
    with pytest.raises(InputError, match="only 3"):
        TASK.seats(tmp_path, 4, {})

    def windows(data, shard):
        parts = splits(ClientData("a", data, shard), TrafficParams())
        return len(parts.train) + len(parts.test)

    assert windows(tmp_path, None) == 350
    assert windows(tmp_path, Shard(0, 2)) == 250
    assert windows(tmp_path / "road 1.CSV", Shard(1, 2)) == 94


def test_a_changed_file_is_read_again(tmp_path):
    client = ClientData("a", tmp_path / "a.csv")
    for count in (1, 20):
        write(client.data, np.full(30, count))
        assert TASK.survey(client, {})["scales"]["a"]["mean"] == count


@pytest.mark.parametrize(
    ("counts", "cause"), [([1] * 13, "needs 14"), ([1, -1] * 9, "line 3: .* is negative")]
)
def test_an_unusable_sensor_is_named(tmp_path, counts, cause):
    with pytest.raises(InputError, match=cause):
        TASK.survey(ClientData("a", write(tmp_path / "a.csv", counts)), {})
