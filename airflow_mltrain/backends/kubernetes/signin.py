"""Reads a connection of Airflow's Kubernetes provider, field for field as its hook does.

The hook itself keeps what it loads in the SDK's one global default, where two connections in
one triggerer would meet, and it takes a missing `kubernetes_default` for an empty one.
"""

import os
from pathlib import Path
from typing import Any

import yaml
from kubernetes.client import Configuration
from kubernetes.config.config_exception import ConfigException
from kubernetes.config.incluster_config import load_incluster_config
from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger

from airflow_mltrain.config.connections import extra_of, get_connection, mask
from airflow_mltrain.model.errors import BadArgument

from .api import Api

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_SOURCES = ("in_cluster", "kube_config", "kube_config_path")


def sign_in(conn_id: str) -> Api:
    """Its namespace is the one for a task that names none."""
    connection = get_connection(conn_id)
    if connection.conn_type not in ("kubernetes", "generic", None):
        fault = f"is a connection of type {connection.conn_type!r}."
        raise BadArgument("conn_id", conn_id, fault, "Name one of type 'kubernetes'.")
    extra = {k: v for k, v in extra_of(connection).items() if v and str(v).lower() != "false"}
    if len(sources := [name for name in _SOURCES if name in extra]) > 1:
        raise BadArgument("conn_id", conn_id, f"sets {' and '.join(sources)}.", "Keep one of them.")
    configuration = Configuration()
    try:
        if "in_cluster" in extra or (not sources and "KUBERNETES_SERVICE_HOST" in os.environ):
            namespace = _load_own_account(configuration)
        else:
            namespace = _load_kubeconfig(configuration, extra)
    except (ConfigException, OSError) as error:
        raise BadArgument("conn_id", conn_id, f"leads to no cluster: {error}") from None
    except (yaml.YAMLError, TypeError, AttributeError, ValueError):
        # The parser's own message quotes the file, credentials included.
        raise BadArgument("conn_id", conn_id, "has a kubeconfig that is not valid.") from None
    if "disable_verify_ssl" in extra:
        configuration.verify_ssl = False
    for header in configuration.api_key.values():
        mask(header.partition(" ")[2].strip())
    return Api(configuration, extra.get("namespace") or namespace or "default")


def _load_own_account(configuration: Configuration) -> str | None:
    load_incluster_config(configuration)
    return _OWN_NAMESPACE.read_text().strip() if _OWN_NAMESPACE.exists() else None


def _load_kubeconfig(configuration: Configuration, extra: dict[str, Any]) -> str | None:
    if content := extra.get("kube_config"):
        kubeconfig = yaml.safe_load(content) if isinstance(content, str) else content
    else:
        path = extra.get("kube_config_path") or os.environ.get("KUBECONFIG", "~/.kube/config")
        if (kubeconfig := KubeConfigMerger(path).config) is None:
            raise FileNotFoundError(f"there is no kubeconfig at {path}.")
    # With no base path, a file that the kubeconfig names is found beside the kubeconfig.
    loader = KubeConfigLoader(
        kubeconfig, extra.get("cluster_context"), config_base_path="" if content else None
    )
    loader.load_and_set(configuration)
    namespace: str | None = loader.current_context["context"].get("namespace")
    return namespace
