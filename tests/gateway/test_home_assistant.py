import json

import jinja2

from tests.brokers import servers
from tests.brokers.servers import Party, running, until
from tests.gateway.models import pump
from tests.gateway.rig import send, sensors_side


def test_home_assistant_is_told_of_each_column_and_again_when_it_starts(tmp_path, model_of):
    model, readings = model_of(kind="anomaly")[1], list(pump(200, 9))
    readings[-1]["ENERGY"]["Power"] = 500
    topic = 'tele/pump "1" }}/SENSOR'
    with (
        running(server := servers.plain(tmp_path)),
        Party(server.url, ["answers/gw/availability"]) as availability,
        Party(server.url, ["homeassistant/+/+/+/config"]) as assistant,
        Party(server.url, [f"answers/{topic}"]) as party,
    ):
        with sensors_side(server.url, tmp_path / "state", "tele/#", model, home_assistant=True) as sensors:
            assert availability.hear()[1] == b"online"
            send(party, topic, readings)
            answers = [json.loads(party.hear()[1]) for _ in readings]
            configs = dict(assistant.hear() for _ in range(3))
            assistant.publish("homeassistant/status", b"online")
            assert dict(assistant.hear() for _ in range(3)) == configs
            until(lambda: [own.alarm for own in sensors.store.newest(1)] == [True])
        assert availability.hear()[1] == b"offline"
    states = {}
    for where, config in ((where, json.loads(text)) for where, text in configs.items()):
        assert all(level.replace("_", "").isalnum() for level in where.split("/"))
        assert (config["state_topic"], config["availability_topic"]) == (
            f"answers/{topic}",
            "answers/gw/availability",
        )
        template = jinja2.Template(config["value_template"])
        states[where.split("/")[1], config["name"]] = [
            template.render(value_json=answers[at]) for at in (0, -1)
        ]
    assert states == {
        ("sensor", "score"): ["None", str(answers[-1]["score"])],
        ("binary_sensor", "alarm"): ["OFF", "ON"],
        ("sensor", "cause"): ["None", "ENERGY.Power"],
    }
