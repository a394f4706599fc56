"""A connection that works in the provider's own hook works here, also through a blip."""

import http.server
import itertools
import json
import sys
import threading
from urllib.parse import parse_qsl

import pytest
from airflow.providers.amazon.aws.hooks.s3 import S3Hook

from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import Refused, Unavailable
from airflow_mltrain.model.urls import parse_url
from airflow_mltrain.storage.clients import open_client
from airflow_mltrain.storage.credentials import storage_credentials
from tests.staging.readers import Reader
from tests.staging.trees import stage
from tests.standins.kubernetes.certificates import make_identity
from tests.support import gateway as gateways
from tests.support.gateway import error

FILES = {"a": b"1"}
PRINTS_KEYS = """
import json, pathlib, sys
failures = pathlib.Path(sys.argv[1])
if left := failures.read_text():
    failures.write_text(left[1:])
    sys.exit("The network is unreachable.")
print(json.dumps({"Version": 1, "AccessKeyId": sys.argv[2], "SecretAccessKey": sys.argv[3]}))
"""


@pytest.fixture
def connect(monkeypatch):
    """Gives the place another connection."""
    monkeypatch.setattr(clock, "sleep", lambda _: None)

    def connect(place, conn_type, **fields):
        monkeypatch.setenv("AIRFLOW_CONN_IT", json.dumps({"conn_type": conn_type, **fields}))
        place.conn_id = "it"
        return place

    return connect


@pytest.fixture
def place(new_place):
    return new_place("s3").write(FILES)


@pytest.fixture
def profile(s3, tmp_path, monkeypatch):
    """One whose keys come from a program, as with SSO helpers. It fails once for each character."""
    failures, program = tmp_path / "failures", tmp_path / "keys.py"
    failures.touch()
    program.write_text(PRINTS_KEYS)
    (tmp_path / "config").write_text(
        f"[profile ml]\nregion = {s3.region}\nendpoint_url = {s3.endpoint}\ncredential_process = "
        f"{sys.executable} {program} {failures} {s3.access_key} {s3.secret_key}\n"
    )
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "none"))
    monkeypatch.setenv("AWS_PROFILE", "ml")
    return failures


def with_extra(place, **extra):
    connection = {**place.server.connection}
    return {**connection, "extra": {**connection["extra"], **extra}}


@pytest.mark.parametrize("extra", [{}, {"profile_name": "ml"}])
def test_a_profile_gives_the_keys_and_the_endpoint(connect, place, out, profile, extra):
    stage(connect(place, "aws", extra=extra), out)

    assert out.read() == FILES
    assert S3Hook("it").read_key(place.key("a"), place.bucket) == "1"


def test_a_blip_while_keys_are_fetched_is_retried_and_an_outage_is_not_final(
    connect, place, out, profile
):
    profile.write_text("xx")
    stage(connect(place, "aws"), out)
    assert (out.read(), profile.read_text()) == (FILES, "")

    profile.write_text("x" * 100)
    with pytest.raises(Unavailable, match="network is unreachable"):
        stage(place, out)


def test_the_region_of_the_machine_chooses_the_endpoint(connect, place, monkeypatch):
    for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "REGION"):
        monkeypatch.setenv(f"AWS_{name}", "eu-west-1" if name == "REGION" else "dummy")
    url = parse_url("source", connect(place, "aws").url)

    client = open_client(url, storage_credentials(url, "it"), retries=0)

    assert client.config["endpoint"] == "https://s3.eu-west-1.amazonaws.com"


def test_a_profile_that_does_not_exist_is_final(connect, place, out, profile):
    with pytest.raises(Refused, match="typo"):
        stage(connect(place, "aws", extra={"profile_name": "typo"}), out)


@pytest.mark.parametrize("style", ["path", "virtual"])
def test_a_proxy_is_used_and_an_addressing_style_kept(connect, place, out, monkeypatch, style):
    """The host is one that only the proxy knows. It answers that there is no such bucket."""
    with gateways.before(place.server, monkeypatch) as proxy:
        proxy.rule = lambda request: error(404, "NoSuchBucket")
        config = {"proxies": {"http": proxy.server.endpoint}, "s3": {"addressing_style": style}}
        fields = with_extra(place, endpoint_url="http://store.invalid", config_kwargs=config)
        with pytest.raises(Refused, match="does not exist"):
            stage(connect(place, **fields), out)

    hosted = f"http://{place.bucket}.store.invalid/"
    start = hosted if style == "virtual" else f"http://store.invalid/{place.bucket}"
    assert {each.target.startswith(start) for each in proxy.asked} == {True}


@pytest.mark.parametrize("reader", ["stage-s3", "rclone-s3"])
def test_a_certificate_is_checked_unless_verify_is_false(
    connect, place, monkeypatch, tmp_path, reader
):
    monkeypatch.setattr("airflow_mltrain.launcher.stores.base._PAUSES", ())
    monkeypatch.setattr("airflow_mltrain.storage.staging.bucket._RETRIES", 0)
    read = Reader(reader, tmp_path, monkeypatch).read
    self_signed = make_identity(tmp_path).server_context()
    with gateways.before(place.server, monkeypatch, self_signed) as gateway:
        endpoint = gateway.server.endpoint.replace("http:", "https:")
        with pytest.raises(Exception, match=r"certificate|error sending request"):
            read(connect(place, **with_extra(place, endpoint_url=endpoint)))
        assert gateway.asked == []
        assert (
            read(connect(place, **with_extra(place, endpoint_url=endpoint, verify=False))) == FILES
        )


@pytest.mark.parametrize("reader", ["stage-s3", "rclone-s3"])
def test_the_requester_pays_where_the_connection_says_so(
    connect, place, monkeypatch, tmp_path, reader
):
    def only_for_payers(request):
        headers = {name.lower(): value for name, value in request.headers.items()}
        is_paid = headers.get("x-amz-request-payer") == "requester"
        return None if is_paid else error(403, "AccessDenied")

    with gateways.before(place.server, monkeypatch) as gateway:
        gateway.rule = only_for_payers
        service = {"s3": {"requester_pays": True, "endpoint_url": gateway.server.endpoint}}
        connect(place, **with_extra(place, service_config=service))
        assert Reader(reader, tmp_path, monkeypatch).read(place) == FILES


class TokenService(http.server.BaseHTTPRequestHandler):
    """Google's, which trades another issuer's token for its own. It drops its first caller."""

    def do_POST(self):
        asked = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        if next(self.server.calls):
            self.send_response(200)
            self.end_headers()
            grant = {"access_token": f"for-{asked['subject_token']}", "expires_in": 3600}
            self.wfile.write(json.dumps(grant).encode())

    def log_message(self, *_):
        pass


def test_a_federated_google_file_signs_in_through_a_blip(
    connect, new_place, out, monkeypatch, tmp_path
):
    place = new_place("gcs").write(FILES)
    (tmp_path / "token").write_text("the-pod")
    with (
        http.server.HTTPServer(("127.0.0.1", 0), TokenService) as tokens,
        gateways.before(place.server, monkeypatch) as gateway,
    ):
        tokens.calls, bearers = itertools.count(), set()
        threading.Thread(target=tokens.serve_forever, args=(0.01,), daemon=True).start()
        gateway.rule = lambda request: bearers.add(request.headers.pop("authorization"))
        file = {
            "type": "external_account",
            "audience": "a-pool",
            "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
            "token_url": f"http://127.0.0.1:{tokens.server_port}/v1/token",
            "credential_source": {"file": str(tmp_path / "token")},
        }
        (tmp_path / "file.json").write_text(json.dumps(file))
        extra = {"credential_config_file": str(tmp_path / "file.json"), "project": "dummy"}
        extra["gcs.endpoint"] = gateway.server.endpoint
        try:
            stage(connect(place, "google_cloud_platform", extra=extra), out)
        finally:
            tokens.shutdown()

    assert (out.read(), bearers) == (FILES, {"Bearer for-the-pod"})
