"""`--generate-ssh-keys`: makes whichever half of a key pair is missing, and overwrites nothing."""

import logging
import os
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, PublicFormat

from airflow_mltrain.model.errors import BadArgument

log = logging.getLogger(__name__)

USUAL_PUBLIC_KEY = "~/.ssh/id_ed25519.pub"


def ensure_pair(public_key_file: str) -> Path:
    """Give the public key's path. The private key's is the same, less `.pub`."""
    public = Path(public_key_file).expanduser()
    if public.suffix != ".pub":
        fix = f"Write it like {USUAL_PUBLIC_KEY!r}."
        raise BadArgument("ssh_public_key", "…", "is not the path of a .pub file.", fix)
    private = public.with_suffix("")
    try:
        if not (public.exists() or private.exists()):
            public.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            _create(private, _new_private_key(), 0o600)
            log.info("Made the key %s, with no passphrase.", private)
        if not public.exists():
            _create(public, _public_half(private), 0o644)
    except OSError as error:
        fault = f"cannot be made: {error.strerror}."
        fix = "Name a file in a folder of your own."
        raise BadArgument("ssh_public_key", str(public), fault, fix) from None
    return public


def _new_private_key() -> bytes:
    key = Ed25519PrivateKey.generate()
    return key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, serialization.NoEncryption())


def _public_half(private: Path) -> bytes:
    try:
        key = serialization.load_ssh_private_key(private.read_bytes(), password=None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        fault = "is missing, and its private key has a passphrase or another format."
        fix = f"Make it with `ssh-keygen -y -f {private}`, or name another file."
        raise BadArgument("ssh_public_key", f"{private}.pub", fault, fix) from None
    return key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH) + b"\n"


def _create(path: Path, content: bytes, mode: int) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        file.write(content)
