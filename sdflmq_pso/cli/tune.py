from typing import Any

from sdflmq_pso.cli.options import LOCAL, REMOTE, RUN, Options, with_options
from sdflmq_pso.cli.runs import carry_out

SEARCH: Options = {
    "search": (str, "pso, grid or random. [default: pso]"),
    "layers": (str, "A range LOW:HIGH[:STEP], choices A,B,C, or one value. [default: 1:5]"),
    "neurons": (str, "Likewise. [default: 1:200]"),
    "epochs": (str, "Likewise. [default: 1:50]"),
    "space": (
        list[str],
        "Search any other parameter, as lr=1e-4:0.1:log or batch_size=32,64. May be repeated.",
    ),
    "particles": (int, "[default: 5]"),
    "iterations": (int, "Turns of each particle, the first included. [default: 10]"),
    "stall": (int, "Stop the swarm after this many iterations without a better best; 0 never. [default: 1]"),
    "velocity": (float, "The share of a range that a particle may cross in one move. [default: 0.1]"),
    "trials": (int, "The most trials. [default: particles x iterations, or the whole grid]"),
    "prune": (bool, "End a trial early when it is behind most earlier ones."),
    "objective": (str, "The validation figure to improve, as NAME:min or NAME:max. [default: the task's]"),
    "rounds": (int, "Rounds of each trial. [default: 15]"),
}


@with_options(SEARCH | LOCAL | REMOTE | {key: option for key, option in RUN.items() if key not in SEARCH})
def tune(**given: Any) -> None:
    """Search hyperparameters: on this machine, or with --broker and --min-clients on the clients there."""
    carry_out("tune", given)
