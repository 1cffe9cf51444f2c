"""A federation's private certificate authority."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

# Access ends by revocation. An expiry would strand devices that nobody visits.
LIFETIME = timedelta(days=3650)
# A device's clock may be behind.
_SLACK = timedelta(days=1)
_PEM = serialization.Encoding.PEM


@dataclass(frozen=True)
class Pair:
    """A certificate and its private key."""

    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    @property
    def certificate_pem(self) -> str:
        return self.certificate.public_bytes(_PEM).decode()


def key_pem(key: PrivateKeyTypes) -> str:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()).decode()


class Authority(Pair):
    @classmethod
    def create(cls) -> Self:
        key = ec.generate_private_key(ec.SECP256R1())
        # With a name of its own, another federation's certificate fails as unknown, not as a bad signature.
        name = _name(f"sdflmq-pso CA {x509.random_serial_number() % 16**8:08x}")
        builder = _builder(name, name, key, signs=True)
        return cls(builder.sign(key, hashes.SHA256()), key)

    @classmethod
    def load(cls, certificate: bytes, key: bytes) -> Self:
        pair = x509.load_pem_x509_certificate(certificate), serialization.load_pem_private_key(key, None)
        if (
            not isinstance(pair[1], ec.EllipticCurvePrivateKey)
            or pair[0].public_key() != pair[1].public_key()
        ):
            raise ValueError("the CA's key does not belong to its certificate")
        return cls(pair[0], pair[1])

    def for_broker(self, hosts: Sequence[str]) -> Pair:
        names = x509.SubjectAlternativeName(map(_alternative_name, hosts))
        return self._issue(
            "sdflmq-pso broker", x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), names
        )

    def for_user(self, username: str) -> Pair:
        """The certificate is good for clients only, so a member cannot pose as the broker."""
        return self._issue(username, x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH]))

    def revocations(self, serials: Iterable[int]) -> str:
        since = datetime.now(UTC) - _SLACK
        builder = x509.CertificateRevocationListBuilder(self.certificate.subject, since, since + LIFETIME)
        for serial in serials:
            builder = builder.add_revoked_certificate(x509.RevokedCertificateBuilder(serial, since).build())
        return builder.sign(self.key, hashes.SHA256()).public_bytes(_PEM).decode()

    def _issue(self, common_name: str, *extensions: x509.ExtensionType) -> Pair:
        key = ec.generate_private_key(ec.SECP256R1())
        builder = _builder(_name(common_name), self.certificate.subject, key, signs=False)
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key())
        for extension in (*extensions, issuer):
            builder = builder.add_extension(extension, critical=False)
        return Pair(builder.sign(self.key, hashes.SHA256()), key)


def _builder(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, *, signs: bool
) -> x509.CertificateBuilder:
    since = datetime.now(UTC) - _SLACK
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=signs,
        crl_sign=signs,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(since)
        .not_valid_after(since + LIFETIME)
        .add_extension(x509.BasicConstraints(ca=signs, path_length=0 if signs else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(host))
    except ValueError:
        return x509.DNSName(host)
