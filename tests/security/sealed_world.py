"""The fault simulation's parties, each beneath its sealing layer."""

from dataclasses import replace
from functools import cache

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from sdflmq_pso.protocol import wire
from sdflmq_pso.protocol.events import Publish, Received
from sdflmq_pso.protocol.messages import SEAL
from sdflmq_pso.protocol.topics import COORDINATOR
from sdflmq_pso.security.seal.client import SealedClient
from sdflmq_pso.security.seal.coordinator import SealedCoordinator, sealed_config
from sdflmq_pso.security.seal.keys import Keys, certify
from tests.simulation import fleet
from tests.simulation.network import Broker
from tests.simulation.world import World


@cache
def _authority(_):
    return ec.generate_private_key(ec.SECP256R1())


@cache
def keys_of(name, authority="ours"):
    key, signer = Ed25519PrivateKey.generate(), _authority(authority)
    return Keys(name, key, certify(signer, name, key.public_key().public_bytes_raw()), signer.public_key())


class _Bare(Publish):
    """Follows a sealed message, for a world that checks what is published. No broker gets it."""


def _show_bare(layer):
    seal = layer._publish

    def publish(effect):
        seal(effect)
        layer._outbox.append(_Bare(effect.topic, effect.message))

    layer._publish = publish


class Sealing:
    """Seals every fleet that is built while `patch` holds.

    `traffic` is all that was published. A party's `heard` is what passed the seal, and `inner` its machine.
    """

    def __init__(self, patch):
        self.revoked, self.traffic, self.keys = set(), [], {}
        self._outer = None
        party, config, publish = fleet.Party, fleet.CoordinatorConfig, Broker.publish

        def record(broker, sender, effect):
            if not isinstance(effect, _Bare):
                self.traffic.append(Received(effect.topic, wire.dump(effect.message)))
                publish(broker, sender, effect)

        patch.setattr(fleet, "Party", lambda *arguments: self._party(party, *arguments))
        patch.setattr(fleet, "CoordinatorConfig", lambda *args, **named: self._config(config(*args, **named)))
        patch.setattr(Broker, "publish", record)

    def _config(self, config):
        self._outer = replace(config, settings=config.settings.model_copy(update={"seal": True}))
        return replace(sealed_config(self._outer), chunk_bytes=config.chunk_bytes)

    def _party(self, plain, world, name, machine):
        heard, handle, keys = [], machine.handle, self.keys.get(name) or keys_of(name)

        def overhear(event, now):
            heard.extend([event] if isinstance(event, Received) else [])
            return handle(event, now)

        machine.handle = overhear
        if name == COORDINATOR:
            layer = SealedCoordinator(machine, self._outer, keys, lambda: frozenset(self.revoked))
        else:
            machine._features += (SEAL,)
            layer = SealedClient(machine, fleet.TOPICS.at(world.site_of(name)), keys, required=True)
        if isinstance(world, World):
            _show_bare(layer)
        party = plain(world, name, layer)
        party.heard, party.inner = heard, machine
        return party
