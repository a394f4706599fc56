import json
import traceback

import pytest
from airflow.sdk import Connection

from airflow_mltrain.backends.azure.arm import Arm
from airflow_mltrain.model.errors import BadArgument, Refused, SignInExpired, Unavailable
from airflow_mltrain.storage.azure_errors import translated
from airflow_mltrain.storage.azure_signin import SharedKey, from_connection, sign_in
from airflow_mltrain.storage.entra import (
    DefaultChain,
    FirstOf,
    ManagedIdentity,
    ServicePrincipal,
    WorkloadIdentity,
)
from tests.standins.azure_management import entra
from tests.standins.azure_management.web import Reply

POD = {"AZURE_FEDERATED_TOKEN_FILE": "/f", "AZURE_TENANT_ID": "pt", "AZURE_CLIENT_ID": "pc"}
PRINCIPAL = {"AZURE_TENANT_ID": "et", "AZURE_CLIENT_ID": "ec", "AZURE_CLIENT_SECRET": "es"}
KEY_FILE = {"clientId": "c", "clientSecret": "s", "tenantId": "t"}
BOTH_IDS = {"managed_identity_client_id": "m", "workload_identity_tenant_id": "w"}


def read(conn_type="azure", login=None, password=None, extra=None, environ=None):
    connection = Connection(
        conn_id="az",
        conn_type=conn_type,
        login=login,
        password=password,
        extra=json.dumps(extra or {}),
    )
    return from_connection(connection, environ or {})


def list_filesystems(signed_in):
    with translated("list"):
        return [each.name for each in Arm(signed_in).lustre.aml_filesystems.list()]


@pytest.mark.parametrize(
    ("connection", "identity"),
    [
        (("azure", "c", "s", {"tenantId": "t"}), ServicePrincipal("t", "c", "s")),
        (("azure", "c", "s", {"extra__azure__tenantId": "t"}), ServicePrincipal("t", "c", "s")),
        (("azure_batch", "c", "s", {"tenantId": "t"}), ServicePrincipal("t", "c", "s")),
        (("azure", None, None, {"key_json": KEY_FILE}), ServicePrincipal("t", "c", "s")),
        (
            ("azure", None, None, {"key_json": json.dumps(KEY_FILE)}),
            ServicePrincipal("t", "c", "s"),
        ),
        (("azure", None, None, {}, PRINCIPAL), ServicePrincipal("et", "ec", "es")),
        (("azure_batch", "acct", "key", {"tenantId": ""}, POD), SharedKey("acct", "key")),
        (("azure_batch", "acct"), FirstOf((ManagedIdentity(None), DefaultChain()))),
        (("azure", None, None, BOTH_IDS), ManagedIdentity("m")),
        (("azure", None, None, BOTH_IDS, PRINCIPAL), ManagedIdentity("m")),
        (("azure", None, None, BOTH_IDS, POD), WorkloadIdentity("w", "m", "/f")),
        (("azure", None, None, {}, POD), WorkloadIdentity("pt", "pc", "/f")),
    ],
)
def test_the_connection_picks_one_identity(connection, identity):
    assert read(*connection).identity == identity


@pytest.mark.parametrize(
    ("connection", "words"),
    [
        (("azure", "c", "canary"), "no tenantId"),
        (("azure", None, "canary", {"tenantId": "t"}), "no login"),
        (("postgres",), "type 'postgres'"),
        (("azure", None, None, {"cloud_environment": "Mars"}), "AzureUSGovernment"),
        (("azure", None, None, {"authority": "http://127.0.0.1"}), "only over https"),
        (("azure", None, None, {"key_json": "{canary"}), "cannot be read"),
        (("azure", None, None, {"key_path": "/no/such.json"}), "cannot be read"),
        (
            ("azure", None, None, {}, {"AZURE_FEDERATED_TOKEN_FILE": "/f"}),
            "which workload identity",
        ),
    ],
)
def test_a_bad_connection_says_what_to_change(connection, words):
    with pytest.raises(BadArgument, match=words) as caught:
        read(*connection)
    assert "canary" not in str(caught.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_key_file_is_read_as_windows_saves_it(tmp_path, encoding):
    file = tmp_path / "key.json"
    file.write_text(json.dumps(KEY_FILE, indent=2), encoding, newline="\r\n")

    assert read(extra={"key_path": str(file)}).identity == ServicePrincipal("t", "c", "s")


def test_a_sovereign_cloud_has_its_own_endpoints():
    cloud = read(extra={"cloud_environment": "AzureChinaCloud", "authority": "login.test/"}).cloud
    assert cloud.authority == "https://login.test"
    assert cloud.management_scope == "https://management.chinacloudapi.cn/.default"


def test_an_account_key_cannot_manage_resources_and_is_never_shown():
    signed_in = read("azure_batch", "acct", "canary")
    assert "canary" not in repr(signed_in)
    with pytest.raises(BadArgument, match="holds a Batch account key"):
        Arm(signed_in)


@pytest.mark.parametrize("flow", ["secret", "managed", "federated"])
def test_each_identity_signs_in_by_its_own_flow(azure_management, monkeypatch, flow):
    connection, variables = {
        "secret": (azure_management.connection("azure_batch"), {}),
        "managed": azure_management.managed_identity(),
        "federated": azure_management.workload_identity(),
    }[flow]
    for name, value in {"AIRFLOW_CONN_AZ": connection, **variables}.items():
        monkeypatch.setenv(name, value)
    azure_management.lustre.add("one")
    arm = Arm(sign_in("az"))
    for _ in range(2):
        assert [each.name for each in arm.lustre.aml_filesystems.list()] == ["one"]
    assert azure_management.entra.flows == [flow]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"password": "canary-wrong"}, "AADSTS7000215"),
        ({"tenantId": "nobody"}, "AADSTS90002"),
        ({"tenantId": "no spaces"}, "tenant"),
    ],
)
def test_wrong_credentials_are_refused_in_entras_words(
    azure_management, monkeypatch, change, words
):
    monkeypatch.setenv("AIRFLOW_CONN_AZ", azure_management.connection(**change))
    with pytest.raises(Refused, match=words) as caught:
        list_filesystems(sign_in("az"))
    assert "canary" not in "".join(traceback.format_exception(caught.value, limit=0))


def test_a_managed_identity_that_is_not_assigned_is_refused(azure_management, monkeypatch):
    connection, _ = azure_management.managed_identity(managed_identity_client_id="other")
    monkeypatch.setenv("AIRFLOW_CONN_AZ", connection)
    with pytest.raises(Refused, match="ManagedIdentity"):
        list_filesystems(sign_in("az"))


@pytest.mark.parametrize(
    "reply",
    [
        Reply(None),
        Reply(503, "<h1>Service unavailable</h1>"),
        Reply(429, {"error": "temporarily_unavailable", "error_description": "AADSTS90055: Busy."}),
    ],
)
@pytest.mark.parametrize("path", ["openid-configuration", "/token"])
def test_an_outage_of_entra_is_not_a_refusal(azure_management, path, reply):
    azure_management.inject(path, reply)
    with pytest.raises(Unavailable):
        list_filesystems(sign_in("azure_test"))


def test_a_token_that_azure_no_longer_takes_asks_for_a_new_sign_in(azure_management):
    signed_in = sign_in("azure_test")
    list_filesystems(signed_in)
    azure_management.entra.expire_tokens()
    with pytest.raises(SignInExpired):
        list_filesystems(signed_in)
    assert list_filesystems(sign_in("azure_test")) == []


def test_a_rotated_secret_asks_for_the_connection_again(azure_management):
    azure_management.entra.lifetime = 0
    signed_in = sign_in("azure_test")
    signed_in.credential.get_token("api://first/.default")
    azure_management.entra.secret = entra.CLIENT_SECRET + "2"
    with pytest.raises(SignInExpired):
        list_filesystems(signed_in)
