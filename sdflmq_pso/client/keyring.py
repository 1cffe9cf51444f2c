"""A client's recent maskings. They outlast a job, so that a resumed coordinator can unmask its sum."""

import logging
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from sdflmq_pso.aggregation.masking.ranges import OwnRanges
from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol.fields import MessageId
from sdflmq_pso.protocol.masking import Masking, ShareRequest, Shares, UnmaskRequest
from sdflmq_pso.protocol.messages import Role

if TYPE_CHECKING:
    from sdflmq_pso.aggregation.masking.keys import OwnKeys

log = logging.getLogger(__name__)

KEPT_MASKINGS, KEPT_ANSWERS = 8, 1000

# What a sum is of. Two sums of one subject with different clients would give away those who differ.
Subject = tuple[str | int, ...]


@dataclass
class _Own:
    keys: "OwnKeys"
    subject: Subject
    model: int | None
    used: Masking | None = None


class Keyring:
    def __init__(self, name: str, session: str) -> None:
        self._name, self._session = name, session
        self._maskings: dict[MessageId, _Own] = {}
        # The hash of the contributors for which it has given shares.
        self._answered: dict[Subject, str] = {}

    def create(self, subject: Subject, role: Role, ranges: OwnRanges | None) -> "OwnKeys":
        from sdflmq_pso.aggregation.masking.keys import OwnKeys

        own = self._maskings[role.id] = _Own(OwnKeys(self._name, ranges), subject, role.model)
        _trim(self._maskings, KEPT_MASKINGS)
        return own.keys

    def find(self, subject: Subject, role: Role) -> "OwnKeys":
        """Masks serve one vector only: the difference of two under the same masks would be bare."""
        masking = role.masking
        own = self._maskings.get(masking.id) if masking else None
        if not own or (own.subject, own.model) != (subject, role.model):
            raise InputError("it has no keys for the masks that its role names")
        if own.used not in (None, masking):
            raise InputError("it has used these masks in another way")
        own.used = masking
        return own.keys

    def has_unmasked(self, masking: MessageId) -> bool:
        return masking in self._maskings and self._maskings[masking].subject in self._answered

    def answer(self, question: ShareRequest | UnmaskRequest) -> Shares:
        """No shares at all are a refusal."""
        try:
            fields = self._fields(question)
        except InputError as error:
            log.warning("%s: gives no shares in round %d: %s", self._name, question.id.round, error)
            fields = {"shares": {}}
        if isinstance(question, UnmaskRequest):
            return Shares(session=self._session, id=question.id, unmasks=True, **fields)
        return Shares(session=self._session, id=question.id, unmasks=False, turn=question.turn, **fields)

    def _fields(self, question: ShareRequest | UnmaskRequest) -> dict[str, Any]:
        if question.id not in self._maskings:
            raise InputError("it does not have the keys of that sum")
        subject, keys = self._maskings[question.id].subject, self._maskings[question.id].keys
        if isinstance(question, ShareRequest):
            shares = keys.share(question.clients, question.keys)
            return {"shares": shares, "ranges": keys.masked_ranges(question.turn, question.absent)}
        if self._answered.get(subject, question.digest) != question.digest:
            raise InputError("it has helped to unmask the same sum with other clients")
        shares = keys.reveal(question.contributors, question.count)
        self._answered[subject] = question.digest
        _trim(self._answered, KEPT_ANSWERS)
        return {"shares": shares}


def _trim(table: dict[Any, Any], size: int) -> None:
    if len(table) > size:
        del table[next(iter(table))]
