"""A folder of keys: `server.key` and `server.crt`, and each site's `NAME.key` and `NAME.pub`."""

import ipaddress
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
    load_ssh_public_key,
)

_LIFETIME = timedelta(days=730)


@dataclass(frozen=True)
class Keys:
    folder: Path

    @property
    def certificate(self) -> Path:
        return self.folder / "server.crt"

    @property
    def server_key(self) -> Path:
        return self.folder / "server.key"

    def site_key(self, name: str) -> Path:
        if not re.fullmatch(r"\w[\w-]*", name) or name.lower() == "server":
            raise ValueError(f"A site's name has letters, digits and -, and is not {name!r}.")
        return self.folder / f"{name}.key"

    def make_server(self, hosts: Sequence[str]) -> None:
        """The certificate signs itself. Sites trust it alone, and no public authority."""
        key, now = ec.generate_private_key(ec.SECP384R1()), datetime.now(UTC)
        name = x509.Name.from_rfc4514_string("CN=fediod server")
        certificate = (
            x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
            .not_valid_before(now - timedelta(days=1))
            .not_valid_after(now + _LIFETIME)
            .add_extension(x509.SubjectAlternativeName(map(_host, hosts)), critical=False)
            .sign(key, hashes.SHA384())
        )
        self._write_secret(self.server_key, key, PrivateFormat.PKCS8)
        self.certificate.write_bytes(certificate.public_bytes(Encoding.PEM))

    def make_site(self, name: str) -> Path:
        """Returns the public half."""
        key, path = ec.generate_private_key(ec.SECP384R1()), self.site_key(name)
        self._write_secret(path, key, PrivateFormat.OpenSSH)
        public = key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
        path.with_suffix(".pub").write_bytes(public + b"\n")
        return path.with_suffix(".pub")

    def sites(self) -> dict[str, bytes]:
        """The public key of each site that may join, in PEM, in the order of their names."""
        paths = sorted(self.folder.glob("*.pub"), key=lambda path: path.stem)
        keys = {path.stem: _public_key(path) for path in paths}
        if not keys:
            raise FileNotFoundError(f"Put each site's NAME.pub in {self.folder}: it has none.")
        if len(set(keys.values())) < len(keys):
            raise ValueError(f"Two sites in {self.folder} have the same key.")
        return keys

    def _write_secret(
        self, path: Path, key: ec.EllipticCurvePrivateKey, form: PrivateFormat
    ) -> None:
        if path.exists():
            raise FileExistsError(f"{path} exists, and a key is never overwritten.")
        self.folder.mkdir(parents=True, exist_ok=True)
        path.touch(0o600, exist_ok=False)
        path.write_bytes(key.private_bytes(Encoding.PEM, form, NoEncryption()))


def require(path: Path, remedy: str) -> str:
    if not path.is_file():
        raise FileNotFoundError(f"There is no {path}. {remedy}.")
    return str(path)


def _host(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        if not re.fullmatch(r"[a-zA-Z0-9.-]+", name):
            raise ValueError(f"{name!r} is no host name or address. Leave out any port.") from None
        return x509.DNSName(name)


def _public_key(path: Path) -> bytes:
    try:
        key = load_ssh_public_key(path.read_bytes())
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, ec.EllipticCurvePublicKey):
        raise ValueError(f"{path} is no ECDSA public key. Make one with `fediod keys site=NAME`.")
    return key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
