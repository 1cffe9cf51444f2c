"""The rows. Each gives jobs by interface, and each job is compared with the `plain` one before it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from benchmarks.corners.inputs import ANOMALY, FORECAST, MLP
from benchmarks.corners.measure import command, options, python

ROWS = {}
OUT = {"out": "out"}
THREE = {"rounds": 3, **OUT}
# A scene puts its broker's address in the place of this.
BROKER = "BROKER"


@dataclass(frozen=True)
class Row:
    about: str
    small: int
    unit: str
    jobs: Callable


def row(name, small, unit):
    def register(jobs):
        ROWS[name] = Row(jobs.__doc__, small, unit, jobs)
        return jobs

    return register


def both(name, function=None, /, copy=None, **settings):
    """The command `name`, and the function of the same name or else `function`."""
    yield "command", command(name, copy=copy, **settings)
    yield "python", python(f"fl.{function or name}", copy=copy, **settings)


def scene(name, *jobs, **given):
    """Jobs that need a broker and other parties. All of them are measured together."""
    return python(f"scenes.{name}", *(job.words for job in jobs), **given)


@row("help", 0, "")
def _(_, inputs):
    """`run --help`, and importing `join`; beside importing NumPy, paho and pydantic"""
    yield "plain", python("plain.imports")
    yield "command", command("run", "--help")
    yield "python", python("own.imports")


@row("connect", 0, "")
def _(_, inputs):
    """a client until it is connected; beside the same imports and a connection by paho"""
    yield "plain", scene("until_connected", python("plain.connect", BROKER))
    yield "command", scene("until_connected", command("client", broker=BROKER, name="a"))
    yield "python", scene("until_connected", python("own.connect", BROKER))


@row("run", 2, "clients")
def _(clients, inputs):
    """three rounds of mlp on one machine; beside a loop in torch"""
    yield "plain", python("plain.perceptron", clients * 3)
    yield from both("run", **MLP, clients=clients, seed=inputs.seed, **THREE)


@row("tune", 1, "trials")
def _(trials, inputs):
    """a search over mlp's rate with three clients; beside a loop in torch over as many rounds"""
    yield "plain", python("plain.perceptron", trials * 3 * 3)
    yield from both("tune", **MLP, clients=3, trials=trials, space={"lr": "0.01:1:log"}, **THREE)


@row("own-model", 5, "clients")
def _(clients, inputs):
    """five rounds of logistic regression, as a dict and as a nested list; beside a loop in NumPy"""
    yield "plain", python("plain.regression", clients, 5)
    yield "python", python("own.run", clients=clients, rounds=5, **OUT)
    yield "nested", python("own.run", nested=True, clients=clients, rounds=5, **OUT)


def on_paho(clients, rounds):
    return [python(f"plain.{side}", BROKER, clients, rounds) for side in ("coordinate", "join")]


def coordinated(clients, **settings):
    coordinator = command("coordinator", broker=BROKER, min_clients=clients, **THREE, **settings)
    return scene("federation", coordinator, python("own.join", BROKER, clients))


@row("coordinator", 3, "clients")
def _(clients, inputs):
    """three rounds of that regression on Mosquitto; beside FedAvg written on paho"""
    yield "plain", scene("federation", *on_paho(clients, 3))
    yield "command", coordinated(clients)
    coordinator = python("fl.coordinate", BROKER, min_clients=clients, **THREE)
    yield "python", scene("federation", coordinator, python("own.join", BROKER, clients))


def with_settings(settings, clients, inputs):
    yield "plain", coordinated(clients)
    yield "command", coordinated(clients, **settings)
    yield "plain", python("own.run", clients=clients, **THREE)
    yield "python", python("own.run", clients=clients, **THREE, **settings)


for name, settings in {
    "mask": {"mask": True},
    "epsilon": {"epsilon": 8, "delta": 1e-5, "clip": 1},
    "compact": {"codec": "compact"},
    "int8": {"codec": "int8"},
    "median": {"aggregate": "median"},
    "trimmed-mean": {"aggregate": "trimmed-mean"},
    "krum": {"aggregate": "krum"},
    "stragglers": {"grace": 5, "staleness": 2},
    "training": {"optimiser": "fedadam", "fraction": 0.5, "best": "loss:min", "keep_every": 1},
    "track": {"track": "tensorboard"},
}.items():
    about = f"{' '.join(options(settings))}, on a broker and in memory; beside the same run without"
    ROWS[name] = Row(about, 3, "clients", partial(with_settings, settings))


@row("many-masks", 30, "clients")
def _(clients, inputs):
    """three masked rounds of mlp on one machine; beside the same run without masks"""
    settings = {**MLP, "clients": clients, "seed": inputs.seed, **THREE}
    yield "plain", command("run", **settings)
    yield from both("run", mask=True, **settings)


@row("seal", 3, "rounds")
def _(rounds, inputs):
    """a sealed run of three clients on a provisioned broker; beside the same with TLS alone"""
    keys = inputs.provisioned()
    settings = {"broker": BROKER, "credentials": f"{keys}/coordinator", "min_clients": 3, "rounds": rounds}
    for interface, seal, coordinator in [
        ("plain", False, command("coordinator", no_seal=True, **settings, **OUT)),
        ("command", True, command("coordinator", **settings, **OUT)),
        ("python", True, python("fl.coordinate", **settings, **OUT)),
    ]:
        yield (
            interface,
            scene("federation", coordinator, python("own.join", BROKER, 3, keys, seal), keys=keys),
        )


@row("provision", 10, "clients")
def _(clients, inputs):
    """identities for a federation; beside making a key, a certificate and a password's hash for each"""
    yield "plain", python("plain.identities", clients)
    yield "command", command("provision", "out", *(f"client-{i}" for i in range(clients)))


@row("status", 0, "")
def _(_, inputs):
    """the list of federations; beside a connection by paho"""
    given = {"retained": inputs.coordinators_message()}
    yield "plain", scene("beside_coordinator", python("plain.connect", BROKER, stay=False), **given)
    yield "command", scene("beside_coordinator", command("status", broker=BROKER), **given)


@row("simulate", 10, "clients")
def _(clients, inputs):
    """50 simulated rounds placed by pso; beside placing them at random"""
    settings = {"clients": clients, "depth": 2, "width": 2, "seed": inputs.seed}
    yield "plain", python("fl.simulate", "random", **settings)
    yield from both("simulate", placement="pso", **settings)


for task in ("traffic", "maintenance"):

    def built_in(clients, inputs, task=task):
        yield "plain", python("plain.recurrent", None, windows=clients * 512)
        yield from both("run", task=task, clients=clients, params={"windows": 512}, rounds=1, **OUT)

    ROWS[task] = Row(f"a round of {task} on generated data; beside an LSTM in torch", 1, "clients", built_in)


@row("csv", 3_000, "rows")
def _(rows, inputs):
    """a round of forecasting a table; beside pandas reading it and an LSTM's epoch in torch"""
    yield "plain", python("plain.recurrent", inputs.table(rows))
    yield from both("run", task="csv", data=inputs.table(rows), params=FORECAST, rounds=1, **OUT)


@row("anomaly", 3_000, "rows")
def _(rows, inputs):
    """a round of kind=anomaly; beside pandas reading the table and NumPy fitting an autoregression"""
    yield "plain", python("plain.autoregression", inputs.table(rows))
    yield from both("run", task="csv", data=inputs.table(rows), params=ANOMALY, rounds=1, **OUT)


for name, kind in (("predict", "forecast"), ("alarms", "anomaly")):

    def predict(rows, inputs, kind=kind):
        yield "plain", python("plain.rewrite", inputs.table(rows))
        yield "command", command("predict", inputs.trained(kind), inputs.table(rows), out="out.csv")
        yield "python", python("own.predict", inputs.trained(kind), inputs.table(rows))

    ROWS[name] = Row(
        f"predict with kind={kind}; beside pandas reading and writing it", 10_000, "rows", predict
    )


@row("export", 16, "neurons")
def _(neurons, inputs):
    """a forecaster as ONNX; beside writing its tensors with onnx"""
    yield "plain", python("plain.to_onnx", inputs.trained("forecast", neurons))
    yield "command", command("export", inputs.trained("forecast", neurons), onnx="out.onnx")


@row("resume", 2_000, "rounds")
def _(rounds, inputs):
    """one more round, and the report; beside a round on paho and pandas reading the journal"""
    folder = inputs.long_run(rounds)
    yield "plain", scene("federation", *on_paho(5, 1), python("plain.journals", folder))
    settings = {"broker": BROKER, "min_clients": 5, "resume": True, "rounds": "+1", **OUT}
    for interface, job in both("coordinator", "coordinate", **settings):
        yield interface, scene("federation", job, python("own.join", BROKER, 5), copy=folder)


@row("report", 2_000, "rounds")
def _(rounds, inputs):
    """a run's page, and `load_run`; beside pandas reading the journal"""
    yield "plain", python("plain.journals", inputs.long_run(rounds))
    yield "command", command("report", inputs.long_run(rounds), out="out.html")
    yield "python", python("fl.load_run", inputs.long_run(rounds))


@row("compare", 3, "runs")
def _(runs, inputs):
    """one page of several seeds of 200 rounds; beside pandas reading their journals"""
    folders = [inputs.long_run(200, seed) for seed in range(runs)]
    yield "plain", python("plain.journals", *folders)
    yield "command", command("report", *folders, out="out.html")


@row("serve", 1, "runs")
def _(runs, inputs):
    """a service with --http, and three clients; beside one run of as many rounds"""
    clients = python("own.join", BROKER, 3)
    coordinator = python("fl.coordinate", BROKER, min_clients=3, rounds=3 * runs, **OUT)
    yield "plain", scene("federation", coordinator, clients)
    settings = {"broker": BROKER, "min_clients": 3, "every": 0.01, "best": "loss:min", "http": "127.0.0.1:0"}
    for interface, job in both("serve", **settings, **THREE):
        yield interface, scene("service", job, clients, versions=runs)


@row("models", 100, "versions")
def _(versions, inputs):
    """the list of a service's versions; beside the imports of `help` and reading its file"""
    yield "plain", python("plain.catalog", inputs.service(versions))
    yield "command", command("models", inputs.service(versions))


@row("replay", 1_000, "rows")
def _(rows, inputs):
    """a table published at once; beside pandas and paho"""
    table, settings = inputs.table(rows, 1), {"sensors": BROKER, "topic": "plant/a", "speed": "inf"}
    yield "plain", scene("federation", python("plain.replay", table, BROKER))
    yield "command", scene("federation", command("replay", table, **settings))
    yield "python", scene("federation", python("fl.replay", table, **settings))


@row("gateway", 1_000, "readings")
def _(readings, inputs):
    """readings of ten sensors, stored and answered; beside paho, SQLite and a NumPy product"""
    given = {"table": inputs.table(readings, 10), "copy": inputs.gateway_state()}
    yield "plain", scene("sensors", python("plain.gateway", BROKER), **given)
    settings = {"broker": BROKER, "sensors": BROKER, "topic": "plant/+", "name": "a", "state": "out"}
    for interface, job in both("client", "run_gateway", **settings):
        yield interface, scene("sensors", job, **given)
