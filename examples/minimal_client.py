"""A client that only trains, written from docs/reference/protocol.md with nothing but paho.

python examples/minimal_client.py localhost:1883 NAME [FEDERATION]
"""

import json
import queue
import random
import secrets
import sys
import time
from contextlib import suppress
from types import SimpleNamespace

import paho.mqtt.client as mqtt

INPUTS = 1000
# The model is one list, as it travels: tensors of one type are joined in the order of their names.
SHAPES = {"bias": [1], "weight": [INPUTS]}
TENSORS = [{"name": name, "shape": shape, "dtype": "float64"} for name, shape in SHAPES.items()]
SIZE = 1 + INPUTS


def train(model, name):
    """One pass of linear regression over made-up data. Returns the new model, its examples and metrics."""
    rng = random.Random(name)
    examples, loss = rng.randint(20, 60), 0.0
    for _ in range(examples):
        row = [1.0] + [rng.gauss(0, 1) for _ in range(INPUTS)]
        error = sum(w * x for w, x in zip(model, row, strict=True)) - sum(row)
        model = [w - 0.0005 * error * x for w, x in zip(model, row, strict=True)]
        loss += error**2
    return model, examples, {"loss": {"kind": "mean", "total": loss, "count": examples}}


class Client:
    def __init__(self, broker, name, federation="default"):
        self.name, self.prefix, self.session = name, f"sdflmq/v1/{federation}/", secrets.token_hex(8)
        self.run = self.job = self.readiness = self.role = self.taken = self.model = self.upload = None
        self.heartbeat, self.next_presence, self.inbox = 1.0, 0.0, queue.Queue()
        topics = ["coordinator", f"role/{name}", f"inbox/{name}/+", "trainer/model"]
        link = self.link = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
        link.will_set(f"{self.prefix}member/{name}", json.dumps(self.presence("gone")))
        link.on_connect = lambda *_: link.subscribe([(self.prefix + topic, 0) for topic in topics])
        link.on_message = lambda _link, _data, message: self.inbox.put(message.payload)
        host, _, port = broker.partition(":")
        link.connect(host, int(port or 1883))
        link.loop_start()

    def publish(self, topic, **message):
        return self.link.publish(self.prefix + topic, json.dumps(message, separators=(",", ":")))

    def presence(self, state, working=False):
        message = {"kind": "presence", "protocol": 2, "state": state, "session": self.session}
        message |= {"aggregates": False, "readiness": self.readiness, "role": self.taken}
        return message | {"working": working, "waiting": [self.name] if working else []}

    def announce(self, state="here", working=False):
        self.next_presence = time.monotonic() + self.heartbeat
        return self.publish(f"member/{self.name}", **self.presence(state, working))

    def leave(self, reason):
        self.announce("left").wait_for_publish(5)
        self.link.disconnect()
        sys.exit(reason)

    def serve(self):
        while True:
            with suppress(queue.Empty, ValueError):  # No message in time, or one that is not JSON.
                self.receive(json.loads(self.inbox.get(timeout=0.1), object_hook=Fields))
            if self.run and time.monotonic() > self.next_presence:
                self.announce()
            if self.upload and time.monotonic() > self.upload.next_offer:
                self.offer()

    def receive(self, message):
        if not isinstance(message, Fields) or message.to not in (None, self.session):
            return
        if message.id is None or (message.id.session, message.id.job) == self.job:
            getattr(self, f"on_{message.kind}", lambda _: None)(message)

    def on_status(self, status):
        if status.protocol != 2:
            print(f"ignoring a coordinator of protocol {status.protocol}", file=sys.stderr)
        elif status.state in ("waiting", "running"):
            self.run, self.next_presence = status.run, 0.0
        elif status.run == self.run and status.state != "gone":
            self.leave(None if status.state == "finished" else f"the run {status.state}: {status.reason}")

    def on_refusal(self, refusal):
        self.leave(f"refused: {refusal.reason}")

    def on_challenge(self, challenge):
        self.publish(f"member/{self.name}", **self.presence("here"), rival=challenge.rival)

    def on_job(self, message):
        session, number = message.job.session, message.job.number
        if not self.job or session != self.job[0] or number > self.job[1]:
            self.job, self.heartbeat = (session, number), message.heartbeat
            self.readiness = {"session": session, "job": number, "tensors": TENSORS, "evaluates": []}
            self.role = self.taken = self.model = self.upload = None
        self.announce()

    def on_role(self, role):
        if not self.role or role.id.sequence > self.role.id.sequence:
            self.role, self.upload = role, None
        self.work()
        self.announce()

    def on_offer(self, offer):
        if not self.model or offer.id.sequence > self.model.id.sequence:
            count = len(cut(range(SIZE), offer.manifest.chunk_bytes))
            self.model = SimpleNamespace(id=offer.id, count=count, chunks={}, reached=0, values=None)
        if offer.id == self.model.id:
            self.model.reached = max(self.model.reached, offer.sent)
            self.give_credit(offer)

    def on_chunk(self, chunk):
        if not (model := self.model) or chunk.id != model.id:
            return
        model.chunks[chunk.index], model.reached = chunk["values"], max(model.reached, chunk.index + 1)
        completes = model.values is None and len(model.chunks) == model.count
        if completes:
            model.values = [float(value) for index in range(model.count) for value in model.chunks[index]]
        if completes or chunk.ack_request is not None:
            self.give_credit(chunk)
        if completes:
            self.work()

    def give_credit(self, asked):
        model, have = self.model, len(self.model.chunks)
        missing = [index for index in range(model.reached) if index not in model.chunks][:64]
        credit = {"kind": "credit", "session": self.session, "id": model.id, "ack_request": asked.ack_request}
        credit |= {"upto": have + 32, "reached": model.reached, "done": have == model.count}
        self.publish(f"inbox/coordinator/{self.name}", **credit, missing=missing)

    def work(self):
        """Takes up the role, once its model is here. `train` gives the same update each time it is asked."""
        role, model = self.role, self.model
        if not role or role.id == self.taken:
            return
        if role.phase != "seed" and not (model and model.values and model.id.sequence == role.model):
            return
        self.taken, values, examples, metrics, norms = role.id, [], 0, {}, []
        self.announce(working=True)
        if role.phase == "seed":
            values, examples = [0.0] * SIZE, 1
        elif role.phase == "train":
            values, examples, metrics = train(model.values, self.name)
            norms = [sum((new - old) ** 2 for new, old in zip(values, model.values, strict=True)) ** 0.5]
        manifest = {"tensors": TENSORS, "codec": "json", "chunk_bytes": role.chunk_bytes} if values else None
        offer = {"kind": "offer", "session": self.session, "id": role.id, "manifest": manifest}
        offer |= {"examples": examples, "contributors": [self.name], "metrics": metrics, "norms": norms}
        inbox = f"aggregator/{role.slot}/{role.parent}" if role.parent else "inbox/coordinator"
        chunks, topic = cut(values, role.chunk_bytes), f"{inbox}/{self.name}"
        self.upload = SimpleNamespace(topic=topic, offer=offer, chunks=chunks, sent=0, asked=0)
        self.publish(f"timing/{self.name}", kind="update_ready", session=self.session, id=role.id)
        self.offer()

    def offer(self):
        upload = self.upload
        upload.asked, upload.next_offer = upload.asked + 1, time.monotonic() + 2
        self.publish(upload.topic, **upload.offer, sent=upload.sent, ack_request=upload.asked)

    def on_credit(self, credit):
        if not (upload := self.upload) or credit.id != self.taken:
            return
        if credit.done:
            self.upload = None
        elif credit.ack_request == upload.asked:  # An older credit would call chunks missing that are resent.
            fresh = range(upload.sent, min(credit.upto, len(upload.chunks)))
            indices, upload.sent = [*credit.missing, *fresh], upload.sent + len(fresh)
            upload.asked, upload.next_offer = upload.asked + 1, time.monotonic() + 2
            for index in indices:
                chunk = {"kind": "chunk", "id": credit.id, "index": index, "values": upload.chunks[index]}
                self.publish(
                    upload.topic, **chunk, ack_request=upload.asked if index == indices[-1] else None
                )


class Fields(dict):
    """A JSON object whose fields read as attributes. One that was left out is None."""

    __getattr__ = dict.get


def cut(values, chunk_bytes):
    full = (chunk_bytes - 300) // 26
    return [values[start : start + full] for start in range(0, len(values), full)]


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    Client(*sys.argv[1:]).serve()
