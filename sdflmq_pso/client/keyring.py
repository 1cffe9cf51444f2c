"""A client's recent maskings. They outlast a job, so that a resumed coordinator can finish opening a sum."""

import logging
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol.fields import MessageId
from sdflmq_pso.protocol.masking import Masking, Neighbours, Opening, Shares
from sdflmq_pso.protocol.messages import MASK, Job, Role

if TYPE_CHECKING:
    from sdflmq_pso.aggregation.masking.keys import OwnKeys

log = logging.getLogger(__name__)

# A small device may have been installed without `cryptography`.
FEATURES = (MASK,) if find_spec("cryptography") else ()
KEPT_MASKINGS, KEPT_ANSWERS = 8, 1000

# The run, trial, round and phase that a sum is of.
Subject = tuple[str, int, int, str]


@dataclass
class _Own:
    keys: "OwnKeys"
    subject: Subject
    model: int | None
    used: Masking | None = None


class Keyring:
    def __init__(self, name: str, incarnation: str) -> None:
        self._name, self._incarnation = name, incarnation
        self._maskings: dict[MessageId, _Own] = {}
        # The hash of the contributors for which it has given shares.
        self._answered: dict[Subject, str] = {}

    def create(self, job: Job, role: Role) -> "OwnKeys":
        from sdflmq_pso.aggregation.masking.keys import OwnKeys

        own = self._maskings[role.id] = _Own(OwnKeys(self._name), _subject(job, role), role.model)
        _trim(self._maskings, KEPT_MASKINGS)
        return own.keys

    def find(self, job: Job, role: Role) -> "OwnKeys":
        """Masks serve one vector only: the difference of two under the same masks would be bare."""
        masking = role.masking
        own = self._maskings.get(masking.id) if masking and job.covers(masking.id) else None
        if not own or (own.subject, own.model) != (_subject(job, role), role.model):
            raise InputError("it has no keys for the masks that its role names")
        if own.used not in (None, masking):
            raise InputError("it has used these masks in another way")
        own.used = masking
        return own.keys

    def has_opened(self, masking: MessageId) -> bool:
        return masking in self._maskings and self._maskings[masking].subject in self._answered

    def answer(self, question: Neighbours | Opening) -> Shares:
        """No shares at all are a refusal."""
        try:
            shares = self._shares(question)
        except InputError as error:
            log.warning("%s: gives no shares in round %d: %s", self._name, question.id.round, error)
            shares = {}
        opens = isinstance(question, Opening)
        return Shares(incarnation=self._incarnation, id=question.id, shares=shares, opens=opens)

    def _shares(self, question: Neighbours | Opening) -> dict[str, bytes]:
        if question.id not in self._maskings:
            raise InputError("it does not have the keys of that sum")
        subject, keys = self._maskings[question.id].subject, self._maskings[question.id].keys
        if isinstance(question, Neighbours):
            return keys.share(question.clients, question.keys)
        if self._answered.get(subject, question.digest) != question.digest:
            raise InputError("it has helped to open that round's sum of other clients")
        shares = keys.reveal(question.contributors, question.count)
        self._answered[subject] = question.digest
        _trim(self._answered, KEPT_ANSWERS)
        return shares


def _subject(job: Job, role: Role) -> Subject:
    return job.run, job.trial, role.id.round, role.phase


def _trim(table: dict[Any, Any], size: int) -> None:
    if len(table) > size:
        del table[next(iter(table))]
