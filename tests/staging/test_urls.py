from pathlib import Path

import pytest

from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.model.urls import local_stand_in, parse_url


@pytest.mark.parametrize(
    ("text", "kind", "account", "bucket", "path"),
    [
        ("/data/a b/", "file", None, "", "/data/a b"),
        ("file:///data/a%20b", "file", None, "", "/data/a b"),
        ("abfs://ml/a/b/", "azure", None, "ml", "a/b"),
        ("abfss://ml@acme.dfs.core.windows.net/a", "azure", "acme", "ml", "a"),
        ("wasbs://ml@acme.blob.core.windows.net", "azure", "acme", "ml", ""),
        ("https://acme.blob.core.windows.net/ml/a%20b?sv=1&sig=x", "azure", "acme", "ml", "a b"),
        ("gs://ml/100% #1?", "gs", None, "ml", "100% #1?"),
        ("https://storage.cloud.google.com/ml/a", "gs", None, "ml", "a"),
        ("S3://ml/a", "s3", None, "ml", "a"),
        ("https://example.org:8443/a.tar?token=x", "http", None, "example.org:8443", "/a.tar"),
    ],
)
def test_every_spelling_is_read_and_printed_without_its_query(text, kind, account, bucket, path):
    url = parse_url("source", text)
    assert (url.kind, url.account, url.bucket, url.path) == (kind, account, bucket, path)
    assert parse_url("source", str(url)) == url
    assert "=x" not in f"{url} {url!r}"


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        ("s3:/ml/a", "Start it with 's3://'"),
        ("s3://", "no valid bucket"),
        ("gs://ml/../a", "'..'"),
        ("file://data/a", "three slashes"),
        ("abfs://acme.dfs.core.windows.net/a", "names no container"),
        ("https://me:hunter2@example.org/a", "Airflow connection"),
        ("s3://ml/a?X-Amz-Signature=hunter2", "holds a signature"),
        ("/data\n", "line break"),
    ],
)
def test_a_wrong_url_is_refused_with_its_fix_and_no_secret(text, fix):
    with pytest.raises(BadArgument, match=fix) as caught:
        parse_url("source", text)
    assert "hunter2" not in str(caught.value)


def test_spellings_of_one_place_share_a_local_stand_in():
    texts = ["abfs://ml/a", "https://acme.blob.core.windows.net/ml/a"]
    found = {local_stand_in(parse_url("source", text), Path("/root")) for text in texts}
    assert found == {Path("/root/buckets/azure/ml/a")}
