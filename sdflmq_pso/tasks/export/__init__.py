"""A trained built-in model as an ONNX file that takes, and answers in, the user's own units and labels."""

from pathlib import Path

from sdflmq_pso.errors import InputError, require_extras
from sdflmq_pso.tasks.agreement import Agreement
from sdflmq_pso.tasks.saved import load_model


def export(run: Path, file: Path) -> list[str]:
    """Write `file`, which must be new, and return a line for each of its inputs and outputs."""
    require_extras("export", "onnx")
    from sdflmq_pso.tasks.export.graph import Graph
    from sdflmq_pso.tasks.export.tasks import GRAPHS

    saved = load_model(run, "export")
    if saved.task not in GRAPHS:
        raise InputError(f"the task {saved.task!r} cannot be exported: only {', '.join(GRAPHS)} can")
    graph = Graph()
    with saved.checked():
        GRAPHS[saved.task](graph, saved)
    agreed = Agreement(saved.task).for_clients(saved.agreed)
    content = graph.serialised(saved.task, {"params": saved.params, "agreed": agreed})
    try:
        with file.open("xb") as stream:
            stream.write(content)
    except OSError as error:
        raise InputError(f"cannot write {file}: {error.strerror or error}") from None
    return graph.signature
