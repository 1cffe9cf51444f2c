"""The command line as real processes, and a listener on a broker."""

import subprocess
import sys
from contextlib import closing, contextmanager

from typer.testing import CliRunner

from sdflmq_pso.cli import app
from sdflmq_pso.transport.address import Address
from sdflmq_pso.transport.connection import Connection

COMMAND = [sys.executable, "-m", "sdflmq_pso"]


def sdflmq(*words, cwd=None):
    return subprocess.run([*COMMAND, *map(str, words)], cwd=cwd, capture_output=True, text=True, timeout=200)


def in_process(*words):
    """The output of a command that has to succeed, without the seconds that a new Python takes."""
    done = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


@contextmanager
def started(*words):
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([*COMMAND, *map(str, words)], **output) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def listening(broker, federation, *filters):
    """Gives the connection, and the list that every topic and payload of the federation goes into."""
    heard = []
    connection = Connection(
        Address.parse(broker),
        [f"sdflmq/v1/{federation}/{own}" for own in filters or ["#"]],
        on_message=lambda *message: heard.append(message),
        on_state=lambda _: None,
        on_error=heard.append,
    )
    connection.open()
    with closing(connection):
        yield connection, heard
