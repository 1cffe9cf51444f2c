"""At the coordinator: collect the shares of one sum, and take off the masks that do not cancel."""

from collections.abc import Collection, Mapping
from itertools import islice

from sdflmq_pso.aggregation.masking import keys, shamir
from sdflmq_pso.aggregation.masking.graph import neighbours, quorums
from sdflmq_pso.aggregation.masking.streams import Mask, apply_masks
from sdflmq_pso.aggregation.masking.vector import mask_blocks
from sdflmq_pso.errors import InputError
from sdflmq_pso.tensors.weights import Weights


class Unmasking:
    """`public` has the keys of those on the `ring` who gave shares, and so are in their neighbours' masks."""

    def __init__(self, ring: list[str], public: Mapping[str, bytes], contributors: Collection[str]) -> None:
        self._neighbours, self._public = neighbours(ring), public
        self._quorums, self._contributors = quorums(len(ring)), set(contributors)
        needed = (n for n in public if n in self._contributors or self._neighbours[n] & self._contributors)
        self._shares: dict[str, dict[str, bytes]] = {name: {} for name in needed}
        self._lacking = set(self._shares)

    @property
    def possible(self) -> bool:
        """Whether the contributors, if they all answer, hold enough shares."""
        enough = (len(self.around(name)) >= self._quorums.threshold for name in self._shares)
        return len(self._contributors) >= self._quorums.fewest and all(enough)

    @property
    def complete(self) -> bool:
        return not self._lacking

    def around(self, name: str) -> set[str]:
        """The contributors among a client and its neighbours."""
        return (self._neighbours[name] | {name}) & self._contributors

    def take(self, holder: str, shares: Mapping[str, bytes]) -> None:
        for name in self._lacking.intersection(shares):
            if holder == name or holder in self._neighbours[name]:
                self._shares[name][holder] = shares[name]
            if len(self._shares[name]) >= self._quorums.threshold:
                self._lacking.remove(name)

    def unmask(self, masked: Weights) -> Weights:
        masks, vector = self._remaining_masks(), masked.copy()
        for number, span in enumerate(mask_blocks(vector.schema)):
            apply_masks(vector[span], number, masks)
        return vector

    def _remaining_masks(self) -> list[Mask]:
        masks = []
        for name, shares in self._shares.items():
            numbers = {holder: n for n, holder in enumerate(sorted(self._neighbours[name] | {name}), 1)}
            chosen = islice(shares.items(), self._quorums.threshold)
            secret, public = shamir.join({numbers[holder]: own for holder, own in chosen}), self._public[name]
            if name in self._contributors:
                right = keys.derive(secret, "hash") == public[keys.SEED_HASH]
                masks.append((keys.own_mask(secret)[0], False))
            else:
                key = keys.private_key(secret)
                right = keys.public_key(key) == public[keys.PAIR_KEY]
                # What it would have added itself cancels what its neighbours have.
                masks += [keys.pair_mask(name, key, n, self._public[n]) for n in self.around(name)]
            if not right:
                raise InputError(f"the shares of {name} do not fit its keys")
        return masks
