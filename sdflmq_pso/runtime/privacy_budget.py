"""The ε that a client has spent over all its runs, and the cap on it."""

import os
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, ValidationError

from sdflmq_pso.aggregation.masking import accounting
from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol.messages import Job
from sdflmq_pso.settings.client import ClientSettings
from sdflmq_pso.store.files import replace_file, sync_folder


class _Ledger(BaseModel):
    """`spent` has, by client name, the sum of 1 / noise² over its rounds. Gaussian noise composes so."""

    format: Literal[1]
    spent: dict[str, Annotated[float, Field(ge=0, allow_inf_nan=False)]]


class PrivacyBudget:
    """With `state` and no cap it only counts, so that a cap that is set later knows the past."""

    def __init__(self, settings: ClientSettings) -> None:
        self._name, self._cap, self._delta = settings.name, settings.max_epsilon, settings.max_delta
        folder = settings.state or Path(
            os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"),  # noqa: PTH111
            "sdflmq-pso",
        )
        self._path = folder.absolute() / "privacy" / "ledger.json"
        self._counts = bool(self._cap or settings.state)

    def admit(self, job: Job) -> None:
        if self._cap and not (job.noise and job.clip):
            raise InputError(f"client {self._name!r} has max_epsilon, but the job runs without --epsilon")

    def charge(self, job: Job, *, commit: bool) -> None:
        """Refuse a round that would pass the cap. With `commit`, the round is on disk when this returns."""
        if not (self._counts and job.noise):
            return
        from filelock import FileLock

        path = self._path
        try:
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with FileLock(path.with_suffix(".lock"), mode=0o600):
                spent = _Ledger.model_validate_json(path.read_bytes()).spent if path.exists() else {}
                total = spent[self._name] = spent.get(self._name, 0) + job.noise**-2
                # The margin is for rounding, so that a run whose ε equals the cap can finish.
                if self._cap and accounting.epsilon(total**-0.5, 1, self._delta) > self._cap * (1 + 1e-9):
                    raise InputError(
                        f"client {self._name!r} stops, since another round would take its ε over all runs "
                        f"past max_epsilon {self._cap:g}"
                    )
                if commit:
                    replace_file(path, _Ledger(format=1, spent=spent).model_dump_json().encode())
                    path.chmod(0o600)
                    sync_folder(path.parent)
                    sync_folder(path.parent.parent)
        except ValidationError:
            raise InputError(f"{path} is damaged, so the ε spent is unknown: restore a copy") from None
        except OSError as error:
            raise InputError(f"cannot count the ε spent in {path}: {error.strerror}") from error
