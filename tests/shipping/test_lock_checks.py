"""What the worker ships of a project or a lock, and what it refuses before a node bills."""

import hashlib
import json
import re

import pytest

from airflow_mltrain import Train
from airflow_mltrain.model.code import Code
from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.model.project import ProjectFiles
from airflow_mltrain.targets import Local
from tests.shipping.files import WHEELS, names_in, under, write
from tests.shipping.projects import lock, mylib, pyproject
from tests.shipping.rendering import on_every_backend, render
from tests.support.index import serve

PYLOCK = 'lock-version = "1.0"\ncreated-by = "test"\n'


@pytest.fixture
def locked(tmp_path):
    with serve(write(tmp_path / "index", WHEELS)) as index:
        yield lambda files: lock(tmp_path / "app", index.url, files)


@pytest.mark.parametrize(
    ("value", "says"),
    [
        ("environment.yml", "conda file.*image="),
        ("envs/GPU.YAML", "conda file"),
        ("conda-lock.yml", "conda file"),
        ("conda-linux-64.lock", "conda file"),
        ("pixi.lock", "conda file"),
        ("poetry.lock", "poetry export"),
        ("Pipfile.lock", "pipenv requirements"),
        ("pdm.lock", "pdm export"),
        ("pyproject-gpu.toml", "pylock.NAME.toml"),
        (["uv.lock"], "Write requirements='uv.lock'"),
    ],
)
def test_another_tools_file_is_refused_at_parse_time(value, says):
    for make in (Train, Train.partial):
        with pytest.raises(BadArgument, match=says):
            make(task_id="train", command="true", targets=[Local()], requirements=value)


@pytest.mark.parametrize("value", ["requirements.lock", "pylock.gpu.toml", ["ruamel.yaml"]])
def test_a_name_that_only_looks_like_one_is_taken(value):
    Train(task_id="train", command="true", targets=[Local()], requirements=value)


def test_a_template_is_checked_once_rendered():
    with pytest.raises(BadArgument, match="yml' is a conda file"):
        render(requirements="{{ 'environment' }}.yml")


@pytest.mark.parametrize(
    ("name", "text", "says"),
    [
        ("spec.txt", "@EXPLICIT\n", "conda file"),
        ("pyproject.toml", '[tool.poetry.dependencies]\nalpha = "1"', "no dependencies.*poetry"),
        ("pyproject.toml", pyproject("a", more="[[tool.poetry.source]]"), "Poetry's own sources"),
        ("pyproject.toml", pyproject(), "no dependencies"),
        ("pyproject.toml", '[project]\ndynamic = ["dependencies"]', "dynamic.*code="),
        ("pyproject.toml", "[project\n", "cannot be read.*line 1"),
        ("pyproject.toml", b"# caf\xe9\n", "UTF-8"),
        ("pyproject.toml", "project = 1", "is not laid out"),
        ("pyproject.toml[gpu]", pyproject("alpha"), "no extra 'gpu'"),
        ("pyproject.toml", pyproject("a", more='[tool.uv.sources]\na.path = "x"'), "x, which does"),
        ("uv.lock", "version = 1", "pyproject.toml beside it"),
        ("pylock.toml", "", "is not laid out"),
        ("pylock.toml", PYLOCK + '[[packages]]\ndirectory.path = "."', "--no-emit-project"),
    ],
)
def test_a_file_that_cannot_work_is_refused_before_submitting(tmp_path, name, text, says):
    write(tmp_path, {name.partition("[")[0]: text})

    with pytest.raises(BadArgument, match=f"(?s){says}"):
        render(requirements=tmp_path / name)


@pytest.mark.parametrize(
    ("needs", "missing"),
    [
        (["alpha>=2"], "alpha>=2"),
        (["alpha", "beta"], "beta"),
        (["alpha[fast]"], r"alpha\[fast\]"),
        (["Alpha<2", "beta; os_name == 'x'"], None),
    ],
)
def test_a_lock_that_no_longer_meets_its_pyproject_is_refused(locked, needs, missing):
    dev = '[dependency-groups]\ndev = ["beta>=1"]'
    folder = locked({"pyproject.toml": pyproject("alpha>=1", more=dev)})
    write(folder, {"pyproject.toml": pyproject(*needs)})

    if missing:
        with pytest.raises(BadArgument, match=f"(?s)out of date.*asks for {missing}.*uv lock"):
            render(requirements=folder / "uv.lock")
    else:
        render(requirements=folder / "uv.lock")


@pytest.mark.parametrize(
    ("backend", "image", "says"),
    [
        ("local", "python:3.30", "this machine's Airflow has 3"),
        ("kubernetes", "python:3.12-slim", "image='python:3.12-slim' has 3.12"),
        ("kubernetes", "python:3.30.1", None),
        ("kubernetes", "team/python:3.12", None),
    ],
)
def test_another_python_is_refused_where_the_nodes_is_known(tmp_path, backend, image, says):
    write(tmp_path, {"pylock.gpu.toml": PYLOCK + 'requires-python = ">=3.30.1"\npackages = []'})
    arguments = {"requirements": tmp_path / "pylock.gpu.toml", "image": image}

    if says:
        with pytest.raises(BadArgument, match=f"is for Python >=3.30.1, and {says}"):
            render(backend, **arguments)
    else:
        render(backend, **arguments)


def test_a_lock_holds_while_it_meets_its_extras_and_overrides(locked):
    override = '[tool.uv]\noverride-dependencies = ["alpha=={}"]'.format
    folder = locked({"pyproject.toml": pyproject("alpha>=1", "beta[Fast]>=1", more=override(1))})
    render(requirements=folder / "uv.lock")
    write(folder, {"pyproject.toml": pyproject("alpha>=1", more=override(2))})

    with pytest.raises(BadArgument, match=r"(?s)out of date.*asks for alpha==2"):
        render(requirements=folder / "uv.lock")


def test_a_members_pyproject_says_that_it_leaves_the_workspaces_lock_unused(locked, caplog):
    root = pyproject("alpha>=1", more='[tool.uv.workspace]\nmembers = ["job"]')
    folder = locked(
        {"pyproject.toml": root, "job/pyproject.toml": pyproject("beta>=1", name="job")}
    )

    render(requirements=folder / "job/pyproject.toml")

    assert "its workspace's uv.lock is not used" in caplog.text


def test_only_what_the_lock_installs_is_shipped_and_never_twice(locked):
    more = '[dependency-groups]\ndev = ["tool"]\n[tool.uv.sources]\n'
    more += 'mylib.path = "lib"\ntool.path = "tool"'
    files = {"pyproject.toml": pyproject("mylib", more=more), "dag.py": "", "lib/.env": "KEY=1"}
    files |= {**under("lib", mylib("")), "tool/pyproject.toml": pyproject(name="tool")}
    file = locked(files) / "uv.lock"

    apart = ProjectFiles(file, [], None).pack()[1]

    assert names_in(apart) == {"uv.lock", "pyproject.toml", *under("lib", mylib(""))}
    assert ProjectFiles(file, [], Code(file.parent)).pack()[1] is None


def test_what_is_not_installed_is_named(locked, caplog):
    more = 'optional-dependencies.gpu = ["beta>=1"]\n[dependency-groups]\ntrain = ["beta>=1"]'
    folder = locked({"pyproject.toml": pyproject("alpha>=1", more=more)})

    render(requirements=folder / "pyproject.toml")

    assert "write it like 'pyproject.toml[gpu]'" in caplog.text
    assert "without its dependency groups: train" in caplog.text
    assert "the uv.lock beside it is not used" in caplog.text


def test_the_content_counts_for_the_cache_and_the_place_does_not_nor_any_for_the_digest(tmp_path):
    def identity(folder, need, extras=""):
        more = 'optional-dependencies.gpu = ["beta"]'
        write(tmp_path / folder, {"pyproject.toml": pyproject(need, more=more)})
        file = tmp_path / folder / f"pyproject.toml{extras}"
        text = json.dumps(render(requirements=file, cache="1d"), default=str)
        return [re.search(rf'"{key}": "(\w+)"', text)[1] for key in ("digest", "settings")]

    first, moved = identity("a", "alpha"), identity("b", "alpha")
    digests, keys = zip(
        first, identity("a", "alpha<2"), identity("a", "alpha", "[gpu]"), strict=True
    )

    assert (first, len(set(digests)), len(set(keys))) == (moved, 1, 3)


@on_every_backend
def test_a_lock_of_a_megabyte_fits_or_is_refused_by_name(tmp_path, backend):
    def entry(number):
        place, digest = (hashlib.sha256(b"%d %d" % (number, n)).hexdigest() for n in (0, 1))
        name = f"alpha-{number}-cp312-cp312-manylinux_2_17_x86_64.manylinux2014_x86_64.whl"
        url = f"http://127.0.0.1:9/packages/{place}/{name}"
        rest = f"upload-time = 2025-01-01T00:00:00Z, size = {number}"
        return f'{{ url = "{url}", {rest}, hashes = {{ sha256 = "{digest}" }} }},\n'

    text = f"{PYLOCK}[[packages]]\nwheels = [{''.join(map(entry, range(3400)))}]"
    file = write(tmp_path, {"pylock.toml": text}) / "pylock.toml"
    assert len(text) > 2**20

    if backend == "azure_batch":
        with pytest.raises(BadArgument, match=r"(?s)requirements.*too long.*bucket as storage="):
            render(backend, requirements=file)
    else:
        render(backend, requirements=file)
