"""Keeps the tests, and every process that they start, on loopback."""

import os
import runpy
import socket
from pathlib import Path

GUARD_FOLDER = Path(__file__).parent / "guard"

# Rust, Go and gRPC clients bypass Python's sockets. A dead proxy stops them instead.
_DEAD_PROXY = "http://127.0.0.1:9"
_PROXIES = {
    "http_proxy": _DEAD_PROXY,
    "https_proxy": _DEAD_PROXY,
    "no_proxy": "127.0.0.1,localhost,::1",
}
GUARD_ENV = {
    "PYTHONPATH": str(GUARD_FOLDER),
    "AWS_EC2_METADATA_DISABLED": "true",
    **_PROXIES,
    **{name.upper(): value for name, value in _PROXIES.items()},
}
"""Add this to the environment of any child process that does not inherit the tests' own."""

_CREDENTIAL_PREFIXES = ("AWS_", "AZURE_", "GOOGLE_", "CLOUDSDK_", "KUBECONFIG", "KUBERNETES_")


def install_guard():
    runpy.run_path(str(GUARD_FOLDER / "sitecustomize.py"))
    for name in [name for name in os.environ if name.startswith(_CREDENTIAL_PREFIXES)]:
        del os.environ[name]
    os.environ.update(GUARD_ENV)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
