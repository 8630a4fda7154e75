"""Ed25519 signatures on ledger entries. docs/audit.md shows how to check one with openssl."""

import base64
import json
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from scalebook.errors import ConfigError, ScalebookError
from scalebook.files import digest
from scalebook.files.locations import PathText, locate, read_bytes
from scalebook.store.chain import StoredEntry

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

_PUBLIC_KEY = re.compile(rb"-----BEGIN PUBLIC KEY-----.*?-----END PUBLIC KEY-----", re.DOTALL)


def file_bytes(entry: StoredEntry) -> bytes:
    return json.dumps(entry, indent=1).encode() + b"\n"


def _message(entry: StoredEntry) -> bytes:
    """The entry's file, without its two lines for the hash and the signature."""
    return file_bytes({key: value for key, value in entry.items() if key not in ("hash", "signature")})


def _fingerprint(public_key: "Ed25519PublicKey") -> str:
    from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

    return digest.of_bytes(public_key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo))


def _pem(given: PathText) -> bytes:
    """A scheduler's secret is often a variable's own text, and not a file."""
    text = os.fspath(given)
    return text.encode() if "-----BEGIN" in text else read_bytes(locate(text))


class Signer:
    def __init__(self, given: str) -> None:
        from cryptography.exceptions import UnsupportedAlgorithm
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
        from cryptography.hazmat.primitives.serialization import load_pem_private_key

        try:
            key = load_pem_private_key(_pem(given), password=None)
        except (ScalebookError, ValueError, TypeError, UnsupportedAlgorithm):
            key = None
        if not isinstance(key, Ed25519PrivateKey):
            # The variable's value is not repeated, since it may be the key itself.
            raise ConfigError(
                "SCALEBOOK_SIGNING_KEY does not name a readable Ed25519 private key in PEM, "
                "without a password",
                "Check the path. To make a key: openssl genpkey -algorithm ed25519 -out signing.pem",
            )
        self._key = key
        self.fingerprint = _fingerprint(key.public_key())

    @classmethod
    def from_environment(cls) -> "Signer | None":
        given = os.environ.get("SCALEBOOK_SIGNING_KEY")
        return cls(given) if given else None

    def signed(self, entry: StoredEntry) -> StoredEntry:
        named = {"signer": self.fingerprint, **entry}
        return {"signature": base64.b64encode(self._key.sign(_message(named))).decode(), **named}


@dataclass(frozen=True)
class Trust:
    keys: Mapping[str, "Ed25519PublicKey"]  # by fingerprint

    @classmethod
    def of(cls, files: Iterable[PathText]) -> "Trust | None":
        """The public keys in these files, or else in SCALEBOOK_TRUST."""
        given = list(files)
        if not given and os.environ.get("SCALEBOOK_TRUST"):
            given = [os.environ["SCALEBOOK_TRUST"]]
        if not given:
            return None
        return cls({_fingerprint(key): key for file in given for key in _public_keys(file)})

    def objection(self, entry: StoredEntry) -> str | None:
        """Why the entry is not trusted, or None if it is."""
        from cryptography.exceptions import InvalidSignature

        if "signature" not in entry:
            return "is not signed"
        signer = str(entry.get("signer"))
        if signer not in self.keys:
            return f"is signed by the key {signer[:12]}, which is not trusted"
        try:
            self.keys[signer].verify(base64.b64decode(entry["signature"]), _message(entry))
        except (InvalidSignature, ValueError, TypeError):
            return "does not match its signature"
        return None


def _public_keys(given: PathText) -> list["Ed25519PublicKey"]:
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
    from cryptography.hazmat.primitives.serialization import load_pem_public_key

    try:
        keys = [load_pem_public_key(pem) for pem in _PUBLIC_KEY.findall(_pem(given))]
    except (ValueError, UnsupportedAlgorithm):
        keys = []
    usable = [key for key in keys if isinstance(key, Ed25519PublicKey)]
    if not keys or len(usable) < len(keys):
        raise ConfigError(
            "--trust and SCALEBOOK_TRUST take a file of Ed25519 public keys in PEM, and this is not one",
            "To get a public key: openssl pkey -in signing.pem -pubout >> trusted.pem",
        )
    return usable
