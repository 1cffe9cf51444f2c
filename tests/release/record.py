"""Records transcript-1.jsonl from the released code: `python -m tests.release.record`.

It keeps each message that sets a key which none before it on that kind of topic had set.
"""

import json
import tempfile
from base64 import b64encode
from pathlib import Path

from tests.faults.rig import Rig
from tests.release.released import TINY_SEARCH
from tests.runs.commands import listening

TRANSCRIPT = Path(__file__).with_name("transcript-1.jsonl")
TREE = {"placement": "fixed", "tree": {"left": "root", "right": "root"}}
# It reports every form of metric, and `right` spoils its update of round 2.
CLIENT = """
import sys, numpy as np, sdflmq_pso as fl
url, name = sys.argv[1:]
model = {"w": np.zeros((2, 3), np.float32), "steps": np.zeros((), np.int64)}
scores = {"loss": fl.Mean(1.5, 3), "rmse": fl.RootMean(8, 2), "confusion": fl.Confusion([[2, 0], [1, 3]])}
with fl.join(url, name=name, model=model, evaluate=lambda _: scores) as member:
    for step in member.rounds():
        model["w"] += np.nan if (name, step.round) == ("right", 2) else np.arange(6).reshape(2, 3) / 8
        step.submit(10)
"""


def own_model(rig, codec):
    script = rig.folder / "client.py"
    script.write_text(CLIENT)
    rig.start([], min_clients=3, codec=codec, **TREE)
    for name in ("root", "left", "right"):
        rig.spawn_released(name, [rig.broker.url, name], script)
    assert rig.coordinator.wait() == 0


def troubles(rig):
    """A second client with one name, a death, and an operator's stop."""
    rig.size = 4
    rig.hold("root", 1)
    rig.start(["root", "left", "right"], **TREE)
    rig.reach(1, ["root", "left", "right"])
    rig.start_client("left").failure(status=2)
    rig.kill("right")
    rig.spawn_released("status", ["status", "--broker", rig.broker.url, "--stop"]).wait()


def search(rig):
    words = ["tune", "--broker", rig.broker.url, *TINY_SEARCH]
    more = ["--trials", "2", "--codec", "binary"]
    assert rig.spawn_released("tune", [*words, *more]).wait() == 0


def keys(value, path=""):
    """The path of each value that is set."""
    if isinstance(value, dict):
        return {found for key, inner in value.items() for found in keys(inner, f"{path}.{key}")}
    if isinstance(value, list):
        return {found for inner in value for found in keys(inner, path)}
    return (
        {f"{path}={value}" if path.endswith(("kind", "state", "phase", "codec")) else path}
        if value
        else set()
    )


def main():
    seen, lines = set(), []
    codecs = [(own_model, codec) for codec in ("json", "binary", "int8")]
    for play, *given in [*codecs, (troubles,), (search,)]:
        with tempfile.TemporaryDirectory() as folder, Rig(Path(folder)) as rig:
            rig.released = ["coordinator", "root", "left", "right"]
            rig.start_broker()
            with listening(rig.broker.url, "default") as (_, heard):
                play(rig, *given)
        for topic, payload in heard:
            head, zero, body = payload.partition(b"\0")
            if not payload or len(payload) > 200_000:
                continue
            message = json.loads(head)
            own = {(topic.split("/")[3], message["kind"], bool(zero), key) for key in keys(message)}
            if message["kind"] == "probe":
                message["padding"] = message["padding"][:8]
            if own - seen:
                seen |= own
                lines.append(
                    {"topic": topic, "message": message}
                    | ({"body": b64encode(body).decode()} if zero else {})
                )
    TRANSCRIPT.write_text("".join(json.dumps(line) + "\n" for line in lines))
    print(f"{len(lines)} messages")


if __name__ == "__main__":
    main()
