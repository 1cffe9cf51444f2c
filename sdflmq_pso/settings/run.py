"""The settings that a coordinator goes by."""

from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import AfterValidator, Field, FiniteFloat, JsonValue, model_validator

from sdflmq_pso.errors import InputError
from sdflmq_pso.settings import checks
from sdflmq_pso.settings.checks import AnyCase, Members, Positive, Seconds, one_of
from sdflmq_pso.settings.group import (
    FEDERATION,
    MODELS,
    PRIVACY,
    REMOTE,
    ROUNDS,
    STRAGGLERS,
    TRAINING,
    Group,
    option,
)

if TYPE_CHECKING:
    from sdflmq_pso.tensors.codecs import Choice
else:
    Choice = Annotated[str, one_of("tensors.codecs:Choice")]


class TrainingSettings(Group):
    task: str | None = option(None, TRAINING, "A built-in task: traffic, mlp, maintenance or csv.")
    params: dict[str, JsonValue] = option(
        {}, TRAINING, "A hyperparameter, such as lr=0.01. May be repeated.", flag="param"
    )
    rounds: Positive = option(10, TRAINING, "Rounds in all, or with --resume +N for N more.", text=True)
    optimiser: Annotated[Any, AfterValidator(checks.optimiser)] = option(
        "fedavg", TRAINING, "fedavg, fedavgm, fedadam, fedyogi, or module:Class."
    )
    server_lr: Annotated[FiniteFloat, Field(gt=0)] | None = option(
        None, TRAINING, "The optimiser's learning rate.", shown="1 for fedavgm, else 0.01"
    )
    aggregate: Annotated[Any, AfterValidator(checks.aggregate)] = option(
        "mean",
        TRAINING,
        "How updates become one: mean, or against bad clients median, trimmed-mean, krum or module:function.",
    )
    bad_share: Annotated[FiniteFloat, Field(ge=0, lt=0.5)] = option(
        0.2, TRAINING, "The share of a round's clients that trimmed-mean and krum take to be bad."
    )
    evaluate_every: Positive = option(1, TRAINING, "Evaluate every Nth round, and the last.")
    seed: Annotated[int, Field(ge=0, lt=2**32)] = option(
        0, TRAINING, "Of first weights, batches, sampling and placement."
    )

    @property
    def robust(self) -> bool:
        """Whether a rule other than the mean gets the roots' updates one by one."""
        return bool(self.aggregate != "mean")

    @model_validator(mode="after")
    def _check_training(self) -> Self:
        if self.server_lr and self.optimiser not in ("fedavgm", "fedadam", "fedyogi"):
            raise InputError("server_lr needs an optimiser: fedavgm, fedadam or fedyogi")
        return self


class KeepSettings(Group):
    """Which models to keep beside the latest."""

    best: Annotated[str, AfterValidator(checks.best)] | None = option(
        None, MODELS, "Keep best.safetensors by a figure, as METRIC:min or METRIC:max."
    )
    early_stop: Positive | None = option(None, MODELS, "Finish after N evaluations without a better --best.")
    keep_every: Positive | None = option(None, MODELS, "Keep every Nth round's model-ROUND.safetensors.")

    @model_validator(mode="after")
    def _check_keeping(self) -> Self:
        if self.early_stop and not self.best:
            raise InputError("early_stop needs best, the figure to watch, such as --best loss:min")
        return self


class RoundSettings(Group):
    min_clients: Members | None = option(None, REMOTE, "Clients to wait for before the first round.")
    codec: Annotated[Choice, AnyCase] = option(
        "auto",
        FEDERATION,
        "How models travel: json, base64, binary, or for thin links compact, fp16 or int8. "
        "auto is json up to 100,000 values, and base64 above.",
    )
    round_timeout: Seconds = option(600.0, ROUNDS, "Seconds after which stragglers are left out.")
    start_timeout: Seconds | None = option(
        None, ROUNDS, "Seconds to wait for the first clients.", shown="no limit"
    )
    quorum: Members | None = option(None, ROUNDS, "Contributors that a round needs.", shown="a majority")
    fraction: Annotated[FiniteFloat, Field(gt=0, le=1)] = option(
        1.0, ROUNDS, "The share of clients that train in each round."
    )


class StragglerSettings(Group):
    grace: Annotated[FiniteFloat, Field(ge=0, le=1e9)] | None = option(
        None, STRAGGLERS, "Once the quorum is in, wait only this many seconds for the rest."
    )
    staleness: Positive | None = option(
        None, STRAGGLERS, "A late client's latest update counts while it is at most N rounds behind."
    )
    round_budget: Seconds | None = option(
        None, STRAGGLERS, "Seconds for which each client trains in a round."
    )
    train_timeout: Seconds | None = option(
        None,
        STRAGGLERS,
        "Seconds for which a client whose heartbeats arrive may work.",
        shown="--round-timeout, or 10 times that with --grace or --staleness, plus any --round-budget",
    )


class PrivacySettings(Group):
    seal: bool | None = option(
        None,
        PRIVACY,
        "Encrypt and sign from end to end.",
        shown="if --credentials has keys",
        flag="seal/--no-seal",
    )
    mask: bool = option(False, PRIVACY, "Let no party see one client's update, examples or metrics.")
    epsilon: Annotated[FiniteFloat, Field(ge=0.01, le=1000)] | None = option(
        None, PRIVACY, "The run's budget of differential privacy. Needs --delta and --clip; implies --mask."
    )
    delta: Annotated[FiniteFloat, Field(ge=1e-30, lt=1)] | None = option(
        None, PRIVACY, "The chance that --epsilon does not hold, well below 1 / clients."
    )
    clip: Annotated[FiniteFloat, Field(ge=1e-12, le=1e12)] | None = option(
        None, PRIVACY, "The largest L2 norm of an update, as a difference from the global model."
    )
    max_examples: Positive | None = option(None, PRIVACY, "The most weight that one client can claim.")
    aggregators: Annotated[Any, AfterValidator(checks.patterns)] = option(
        None, PRIVACY, "Who may aggregate: names with commas, which may hold *.", shown="all", text=True
    )

    @property
    def masked(self) -> bool:
        return self.mask or bool(self.epsilon)

    @model_validator(mode="after")
    def _check_privacy(self) -> Self:
        if self.epsilon and not (self.delta and self.clip):
            raise InputError("epsilon needs delta and clip, as in --epsilon 8 --delta 1e-5 --clip 1")
        if self.delta and not self.epsilon:
            raise InputError("delta needs epsilon")
        return self


class RunSettings(PrivacySettings, StragglerSettings, RoundSettings, KeepSettings, TrainingSettings):
    """All groups that a coordinator needs."""

    @model_validator(mode="after")
    def _check_aggregate(self) -> Self:
        rule = f"aggregate {self.aggregate}" if isinstance(self.aggregate, str) else "aggregate="
        refusal = f"{rule} cannot be combined with"
        if self.robust and self.masked:
            raise InputError(
                f"{refusal} {'epsilon, which implies mask' if self.epsilon else 'mask'}: the rule compares "
                "single updates, and masks show only their sum; under masks, bound each update with clip"
            )
        if self.robust and self.staleness:
            raise InputError(
                f"{refusal} staleness: a late update would be added after the rule, unchecked; "
                "use grace or round_budget"
            )
        return self

    @model_validator(mode="after")
    def _check_masks(self) -> Self:
        if not self.masked:
            return self
        refusal = f"{'epsilon, which implies mask,' if self.epsilon else 'mask'} cannot be combined with"
        if self.staleness:
            raise InputError(f"{refusal} staleness: a late update is in no masked sum")
        if self.round_budget:
            raise InputError(f"{refusal} round_budget, for which each client tells its steps")
        return self
