"""Seeded damage to messages: to their bytes, or to one field, which mostly leaves them well-formed."""

import json

VALUES = [
    *(None, True, False, 0, 1, 2, -1, 0.5, 1e-300, 1e308, 1000, 10**15, 2**53 - 1, 2**64),
    *("", "b", "c", "coordinator", "../x", "\n", "x" * 300, "NaN", "Infinity", "-Infinity"),
    *("here", "left", "gone", "json", "binary", "fp16", "int8", "float64", "bool", "bfloat16"),
    *("seed", "train", "sync", "mean", "root_mean", "confusion"),
    *("status", "presence", "brief", "role", "offer", "credit", "notice", "complaint", "stop", "chunk"),
    *("neighbours", "opening", "shares", "AAAA", "A" * 44, "A" * 128),
    *([], [0], [[]], [[1]], [[1, 2], [3]], ["b"], ["b", "b"], [2**40, 2**40], {}, {"x": {"form": "mean"}}),
]


def _places(node):
    keys = node if isinstance(node, dict) else range(min(len(node), 3)) if isinstance(node, list) else ()
    for key in keys:
        yield node, key
        yield from _places(node[key])


def change_a_field(random, payload, spare=()):
    head, zero, body = payload.partition(b"\0")
    document = json.loads(head)
    node, key = random.choice([place for place in _places(document) if place[1] not in spare])
    if random.random() < 0.1:
        del node[key]
    elif type(node[key]) is int and random.random() < 0.4:
        node[key] += random.choice((-1, 1))
    else:
        alike = [value for value in VALUES if type(value) is type(node[key])]
        node[key] = random.choice(alike if random.random() < 0.6 else VALUES)
    return json.dumps(document).encode() + zero + body


def change_bytes(random, payload):
    start = random.randrange(len(payload))
    stop = random.choice((start, start + 1, start + 8, len(payload)))
    return (
        payload[:start] + random.choice((b"", b"\0", b"[", b"\xff" * 4, random.randbytes(1))) + payload[stop:]
    )


def mutate(random, payload, spare=()):
    return change_bytes(random, payload) if random.random() < 0.2 else change_a_field(random, payload, spare)
