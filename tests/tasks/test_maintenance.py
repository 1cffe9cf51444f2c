import shutil
from dataclasses import replace

import numpy as np
import pytest

from sdflmq_pso.errors import InputError
from sdflmq_pso.tasks import ClientData
from sdflmq_pso.tasks.maintenance.machines import Events, generate
from sdflmq_pso.tasks.maintenance.plant import read_plant
from sdflmq_pso.tasks.maintenance.task import TASK, MaintenanceParams, cuts, features, labels, splits
from sdflmq_pso.tasks.tables.spelling import Spelling
from tests.needs import shared_data
from tests.tasks.fedavg import Federation

AGREED = TASK.agree({"a": TASK.survey(ClientData("a"), {})}, {})
CLASSES = ["none", "comp1", "comp2", "comp3", "comp4"]


@pytest.fixture
def plant(tmp_path):
    hours = "".join(
        f"{hour},7,1,2,3,4\n" for hour in np.arange("2024-01-01T00", "2024-01-04T00", dtype="M8[h]")
    )
    tables = {
        "telemetry": f"datetime,machineID,volt,rotate,pressure,vibration\n{hours}",
        "machines": "machineID,model,age\n7,model1,3\n",
        "errors": "datetime,machineID,errorID\n",
        "maint": "datetime,machineID,comp\n",
        "failures": "datetime;machineID;failure\n2024-01-02 06:00;7;comp4\n2024-01-02 06:00;7;Comp2\n"
        "2024-01-02 10:00;7;comp1\n",
    }
    for name, text in tables.items():
        (tmp_path / f"PdM_{name}.csv").write_text(text)
    return tmp_path


def test_a_label_is_the_next_failure_within_a_day_and_the_first_of_two(plant):
    (machine,) = read_plant(plant, Spelling())
    assert labels(machine, CLASSES).tolist() == [0] * 6 + [2] * 24 + [1] * 4 + [0] * 38
    with pytest.raises(InputError, match="comp4 of machine 7"):
        labels(machine, CLASSES[:4])


def test_an_input_knows_nothing_of_later_hours():
    machine = generate("a")
    now = machine.failures.hours[3] - 1
    past = machine.hours <= now
    events = {
        name: Events(*(values[own.hours <= now] for values in own))
        for name, own in vars(machine).items()
        if isinstance(own, Events)
    }
    then = replace(machine, hours=machine.hours[past], sensors=machine.sensors[past], **events)
    np.testing.assert_array_equal(features(then, AGREED), features(machine, AGREED)[past])


def test_no_horizon_crosses_a_split_and_no_window_a_gap():
    machine = generate("a")
    machine = replace(
        machine, hours=np.delete(machine.hours, 100), sensors=np.delete(machine.sensors, 100, 0)
    )
    data = splits([machine], MaintenanceParams(holdout=True), AGREED)
    train, validation, test = (machine.hours[part.rows] for part in (data.train, data.validation, data.test))
    assert train.max() + 25 == validation.min()
    assert validation.max() + 25 == test.min()
    assert test.max() + 24 == machine.hours[-1]
    assert sorted(set(np.diff(train))) == [1, 25]


def test_the_public_set_has_a_client_a_machine_and_five_classes():
    folder = shared_data("maintenance-100")
    federation = Federation("maintenance", folder, neurons=1)
    assert [client.name for client in federation.clients] == [f"machine-{number}" for number in range(1, 101)]
    assert federation.agreed["classes"] == CLASSES
    assert federation.scores()["accuracy_none"] == pytest.approx(0.93, abs=0.002)
    assert cuts(read_plant(folder, Spelling())[0])[1] == np.datetime64("2015-10-20T00").astype(int)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda plant: (plant / "PdM_maint.csv").unlink(), "has no PdM_maint.csv"),
        (lambda plant: shutil.copy(plant / "PdM_errors.csv", plant / "errors.csv"), "two errors tables"),
        (
            lambda plant: (plant / "PdM_machines.csv").write_text("machineID,model,age\n8,a,1"),
            "machineID '7' has telemetry",
        ),
        (
            lambda plant: (plant / "PdM_failures.csv").write_text("datetime,machineID,failure"),
            "nothing to learn",
        ),
    ],
)
def test_a_fault_in_the_tables_is_named(plant, damage, cause):
    damage(plant)
    with pytest.raises(InputError, match=cause):
        Federation("maintenance", plant)
