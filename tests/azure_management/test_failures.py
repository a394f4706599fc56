import pytest

from airflow_mltrain.backends.azure.lustre.inventory import list_filesystems
from airflow_mltrain.model.errors import Refused, SignInExpired, Unavailable
from airflow_mltrain.storage.entra import redact
from tests.standins.azure_management.web import Reply, refusal


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (Reply(None), Unavailable),
        (Reply(502, "<h1>Bad gateway</h1>"), Unavailable),
        (Reply(200, "<p>Sign in to the Wi-Fi"), Unavailable),
        (refusal(409, "AnotherOperationInProgress", "Busy."), Unavailable),
        (refusal(401, "ExpiredAuthenticationToken", "Expired."), SignInExpired),
        (refusal(401, "InvalidAuthenticationTokenTenant", "Wrong issuer."), Refused),
        (refusal(403, "AuthorizationFailed", "No."), Refused),
        (refusal(409, "ScopeLocked", "Locked."), Refused),
    ],
)
def test_an_error_is_sorted_by_what_a_retry_would_do(azure_management, reply, kind):
    azure_management.inject("amlFilesystems", reply)
    with pytest.raises((Refused, Unavailable)) as caught:
        list_filesystems("azure_test")
    assert type(caught.value) is kind


def test_throttling_passes_on_how_long_to_wait(azure_management):
    azure_management.inject("amlFilesystems", Reply(429, headers={"Retry-After": 17}))
    with pytest.raises(Unavailable) as caught:
        list_filesystems("azure_test")
    assert caught.value.retry_after == 17
    assert azure_management.count("amlFilesystems") == 1


@pytest.mark.parametrize(
    "text",
    [
        "https://a.blob.core.windows.net/c?sv=1&sig=canary&sp=r",
        "url=https%3A%2F%2Fa%2Fc%3Fsv%3D1%26sig%3Dcanary",
        "AccountName=a;AccountKey=canary==;",
        "Authorization: Bearer canary.canary.canary.canary",
    ],
)
def test_a_secret_in_azures_words_is_hidden(text):
    assert "canary" not in redact(text)
    assert "***" in redact(text)
