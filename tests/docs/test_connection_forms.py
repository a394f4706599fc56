"""Whoever follows the manual or an error finds that type, and those fields, in Airflow's form."""

import json
import re
import subprocess
import sys
import tomllib
from importlib.metadata import distribution

import pytest
from packaging.requirements import Requirement

from airflow_mltrain import backends
from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.model.urls import parse_url
from airflow_mltrain.storage.azure_signin import sign_in
from airflow_mltrain.storage.credentials import storage_credentials
from tests.docs.pages import read, rows, sections
from tests.support.servers import REPOSITORY

PROJECT = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
EXTRAS = sorted(PROJECT["optional-dependencies"].keys() - {"all", "mlflow"})  # It has no provider.


def forms_of(extra):
    """Give the forms of the providers that the extra itself requires, by their types."""
    names = [Requirement(line).name for line in PROJECT["optional-dependencies"][extra]]
    return {
        form["connection-type"]: form
        for name in names
        for entry in distribution(name).entry_points.select(group="apache_airflow_provider")
        for form in entry.load()().get("connection-types", ())
    }


def documented_types(extra):
    row = rows(sections(read("index.md"), 2)["Install"])[extra]
    return set(re.findall(r"`(\w+)`", row.split("|")[1]))


def connect(monkeypatch, conn_id, **fields):
    monkeypatch.setenv(f"AIRFLOW_CONN_{conn_id.upper()}", json.dumps(fields))
    return conn_id


@pytest.mark.parametrize("extra", EXTRAS)
def test_an_extra_brings_each_type_that_the_manual_names_for_it(extra):
    assert set() < documented_types(extra) <= set(forms_of(extra))


@pytest.mark.parametrize("name", ["azure_batch", "kubernetes", "vertex"])
def test_a_backends_types_are_listed_under_its_extra(name):
    backend = backends.describe(name)
    (extra,) = Requirement(backend.requirement).extras

    assert set() < set(backend.connection_types) <= documented_types(extra)


@pytest.mark.parametrize("url", ["abfs://data", "s3://data", "gs://data"])
def test_an_error_that_asks_for_a_type_names_the_extra_that_brings_it(monkeypatch, url):
    conn_id = connect(monkeypatch, "other", conn_type="postgres")

    with pytest.raises(BadArgument) as refusal:
        storage_credentials(parse_url("source", url), conn_id)

    (extra,) = re.findall(r"airflow-mltrain\[(\w+)]", refusal.value.fix)
    assert set() < set(re.findall(r" '(\w+)'", refusal.value.fix)) <= documented_types(extra)


@pytest.mark.parametrize("service", ["Batch", "Blob Storage"])
def test_the_manual_names_each_field_as_its_form_labels_it(service):
    forms = {form["hook-name"]: form for form in forms_of("azure").values()}
    table = re.findall(
        r"^\| .* \| (.*) \| (.*) \|$", sections(read("azure-batch.md"), 3)[service], re.M
    )

    assert len(table) > 3
    for kind, fields in table[1:]:
        labels = {field["label"] for field in forms[kind]["conn-fields"].values()}
        labels |= set(forms[kind]["ui-field-behaviour"]["relabeling"].values())
        assert set() < set(re.findall(r"\*\*(.*?)\*\*", fields)) <= labels


def read_bucket(url):
    return lambda conn_id: storage_credentials(parse_url("source", url), conn_id)


@pytest.mark.parametrize(
    ("reader", "conn_type", "fields", "extra"),
    [
        (
            sign_in,
            "azure_batch",
            {"login": "ml", "password": "a2V5"},
            {"account_url": "ml.example"},
        ),
        (sign_in, "azure_batch", {}, {"managed_identity_client_id": "id"}),
        (sign_in, "azure", {"login": "id", "password": "secret"}, {"tenantId": "tenant"}),
        (read_bucket("abfs://data"), "wasb", {"login": "ml", "password": "a2V5"}, {}),
        (read_bucket("abfs://data"), "wasb", {"host": "ml.example"}, {"sas_token": "sig=abc"}),
        (
            read_bucket("s3://data"),
            "aws",
            {"login": "id", "password": "key"},
            {"region_name": "eu"},
        ),
    ],
)
@pytest.mark.parametrize("empty", [None, "", " "])
def test_pasted_space_and_untouched_fields_change_nothing(
    monkeypatch, reader, conn_type, fields, extra, empty
):
    def pasted(values, names):
        return dict.fromkeys(names, empty) | {name: f" {text}\n" for name, text in values.items()}

    clean = reader(connect(monkeypatch, "typed", conn_type=conn_type, extra=extra, **fields))
    on_the_form = forms_of("aws" if conn_type == "aws" else "azure")[conn_type].get(
        "conn-fields", ()
    )
    saved = pasted(fields, ("login", "password", "host")) | {"extra": pasted(extra, on_the_form)}

    assert reader(connect(monkeypatch, "typed", conn_type=conn_type, **saved)) == clean


def test_importing_every_operator_loads_no_provider():
    script = """if True:
        import sys
        from airflow.sdk import DAG, BaseOperator, BaseSensorOperator
        airflows_own = set(sys.modules)
        from airflow_mltrain import *
        print(*(name for name in sys.modules.keys() - airflows_own if name.startswith("airflow")))
    """
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()

    assert "airflow_mltrain.operators.batch" in loaded
    assert [name for name in loaded if name.startswith("airflow.providers")] == []
