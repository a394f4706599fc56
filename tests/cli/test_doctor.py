import pytest


def failed(done):
    return {check["subject"]: check for check in done.json if not check["passed"]}


def test_a_healthy_backend_passes_and_starts_nothing(mltrain, rig):
    storage = {"vertex": "", "azure_batch": "", "kubernetes": "pvc://shared/runs"}.get(rig.backend)
    option = ["--storage", storage or rig.harness.storage] if storage is not None else []
    checks = mltrain("doctor --json", *option).json
    subjects = {check["subject"] for check in checks if check["passed"]}
    in_a_cloud = {"credentials", "permissions", "quota"} if option else set()
    assert subjects >= {"connection", "storage", *in_a_cloud}
    assert mltrain("jobs list --json").json == []


def test_a_failed_check_comes_with_its_fix(mltrain, batch):
    batch.inject(403, "POST", times=10)
    out = mltrain("doctor", exits=1).out
    assert "FAIL  permissions" in out
    assert "Fix: Give the identity the role" in out
    assert batch.key not in out


@pytest.mark.parametrize("name", ["ml", "ml--runs"])
def test_a_name_that_azure_takes_for_no_container_is_explained(mltrain, batch, batch_storage, name):
    out = mltrain(f"doctor --storage abfs://{name}/runs", exits=1).out
    assert f"the container {name!r}" in out
    assert "3 to 63" in out


def test_a_local_root_that_cannot_be_written_fails(mltrain, local):
    local.write_text("a file")
    assert "local_root" in failed(mltrain("doctor --json", exits=1))["storage"]["fix"]


@pytest.mark.parametrize(
    ("connection", "fix"),
    [(None, "Admin > Connections"), ("postgres://host", "Name one of type 'azure'")],
)
def test_a_connection_that_leads_nowhere_is_a_failed_check(mltrain, monkeypatch, connection, fix):
    if connection:
        monkeypatch.setenv("AIRFLOW_CONN_MINE", connection)
    assert fix in failed(mltrain("doctor --conn-id mine --json", exits=1))["connection"]["fix"]
