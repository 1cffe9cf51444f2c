"""The settings of a service: those of a coordinator, and its own."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator

from sdflmq_pso.api.settings import Settings
from sdflmq_pso.api.sources import Given, check, completed, gather
from sdflmq_pso.errors import InputError
from sdflmq_pso.security.seal.key_files import must_seal
from sdflmq_pso.settings import checks
from sdflmq_pso.settings.checks import Members, Positive, Seconds, UserPath
from sdflmq_pso.settings.group import REMOTE, ROUNDS, SERVICE, TRAINING, option
from sdflmq_pso.settings.monitoring import MonitoringSettings
from sdflmq_pso.settings.service import ServiceSettings
from sdflmq_pso.tasks.versions import service_params


class ServeSettings(Settings, MonitoringSettings, ServiceSettings):
    """Those of a coordinator that mean something else here are declared again, with their own help."""

    rounds: Positive = option(10, TRAINING, "Rounds in each run.")
    out: UserPath | None = option(None, SERVICE, "The service's folder: new, empty, or its own from before.")
    best: Annotated[str, AfterValidator(checks.best)] | None = option(
        None,
        SERVICE,
        "The figure that versions are compared by, as METRIC:min or METRIC:max.",
        shown="the task's own; for your model, one named like loss or accuracy",
    )
    min_clients: Members | None = option(
        None, REMOTE, "Clients that a run needs before it begins.", shown="1, or 3 under masks"
    )
    start_timeout: Seconds | None = option(
        None, ROUNDS, "Seconds after which a run that lacks --min-clients fails.", shown="the next run's time"
    )
    resume: bool = option(False, SERVICE, "Has no effect: a service always goes on where it was.")

    def of_each_run(self) -> Settings:
        own: dict[str, Any] = {name: getattr(self, name) for name in Settings.model_fields}
        return Settings.model_construct(**own)


def resolve_service(config: Path | str | None, arguments: Given) -> ServeSettings:
    given = gather(ServeSettings, config, arguments, local=False)
    if str(given.get("rounds")).lstrip().startswith("+"):
        raise InputError("a service's rounds are those of each run, so it takes no +N")
    asked = check(ServeSettings, given)
    if lacking := [name for name in ("broker", "out") if not getattr(asked, name)]:
        raise InputError(f"a service needs --{lacking[0]}")
    params = service_params(asked.task, asked.params) if asked.task else asked.params
    seal = must_seal(asked.credentials, asked.seal)
    return completed(asked.model_copy(update={"params": params, "seal": seal}))
