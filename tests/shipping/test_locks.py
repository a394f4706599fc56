"""Real uv installs a `pyproject.toml`, a `uv.lock` or a `pylock.toml` from loopback."""

import os
import re
from urllib.parse import quote

import pytest
from airflow import sdk

from airflow_mltrain import SubmitBatchTask, Train
from airflow_mltrain.model.urls import Url
from airflow_mltrain.operators.shipping import spec_fields
from airflow_mltrain.targets import Local
from tests.contract.conftest import Task
from tests.launcher.conftest import at
from tests.shipping import backends
from tests.shipping.files import WHEELS, under, write
from tests.shipping.projects import lock, mylib, pyproject
from tests.shipping.test_installers import PASSWORD, SAYS, case, node, wheel  # noqa: F401
from tests.support.index import repack, serve
from tests.support.tasks import TaskInstance

slow = pytest.mark.slow
LOCKS = ["uv.lock", "pylock.toml"]
ALL = [*LOCKS, "pyproject.toml"]
uv_lock_first = ["uv.lock", *(pytest.param(each, marks=slow) for each in ALL[1:])]


@pytest.fixture
def image(node):  # noqa: F811
    return node


def start(image, file, code=None, **fields):
    """Ship it as a worker does, to a node with the oldest Python and `installer = pip`."""
    given = {"command": ["python"], "requirements": file}
    shipped = spec_fields(given | ({"code": Url("file", str(code))} if code else {}))
    for name in ("code", "requirement_files"):
        if bundle := shipped.get(name):
            zip_name = f"{bundle.digest}.zip"
            fields[name] = at(write(image.folder, {zip_name: bundle.content}) / zip_name)
    fields |= {"project": shipped["uv_project"], "code_is_bundle": bool(code)}
    return image.start("pip", list(shipped["requirements"]), **fields)


def install(image, file, **fields):
    run = start(image, file, **fields).succeeds()
    image.log, image.warnings = run.log, run.report.warnings
    return image.news()


def project(image, files, *options):
    files = {"pyproject.toml": files} if isinstance(files, str) else files
    return lock(image.folder / "project", image.index.url, files, *options)


@pytest.fixture
def index(tmp_path):
    with serve(write(tmp_path / "index", WHEELS)) as index:
        yield index


def pinned(tmp_path, index, name):
    """The index has alpha 2 as well."""
    need = "alpha==1" if name == "pyproject.toml" else "alpha>=1"
    groups = '[dependency-groups]\ndev = ["beta>=1"]'
    return lock(tmp_path / "app", index.url, {"pyproject.toml": pyproject(need, more=groups)})


def offline(index):
    return {"PIP_CONFIG_FILE": os.devnull, "PIP_INDEX_URL": index.url, "PIP_FIND_LINKS": ""}


REPORTS = """
import alpha, importlib.util, json, os
seen = {"alpha": alpha.says, "beta": int(bool(importlib.util.find_spec("beta")))}
print(json.dumps(seen), file=open(os.environ["MLTRAIN_METRICS_FILE"], "a"))
"""


def test_a_function_with_a_uv_lock_trains_at_the_pinned_versions(tmp_path, index):
    file = pinned(tmp_path, index, "uv.lock") / "uv.lock"

    @sdk.task.train(conn_id="local", requirements=file, env=offline(index), poll_interval=0.2)
    def train():
        import alpha

        return alpha.says

    assert TaskInstance().run(train().operator)["value"] == 1


@slow
def test_a_lock_wins_over_a_package_on_pythonpath(tmp_path, index):
    about = "Metadata-Version: 2.1\nName: alpha\nVersion: 9\n"
    write(tmp_path / "path", {"alpha.py": "says = 9", "alpha-9.dist-info/METADATA": about})
    env = offline(index) | {"PYTHONPATH": f"{os.environ['PYTHONPATH']}:{tmp_path}/path"}
    file, command = pinned(tmp_path, index, "uv.lock") / "uv.lock", ["python", "-c", REPORTS]

    result = TaskInstance().run(
        Train(task_id="train", conn_id="local", command=command, requirements=file, env=env)
    )

    assert result["metrics"]["alpha"] == 1


@pytest.mark.parametrize(
    ("name", "kind"),
    [("pylock.toml", SubmitBatchTask), pytest.param("pyproject.toml", Train, marks=slow)],
)
def test_a_training_runs_at_the_pinned_versions_with_no_dev_group(tmp_path, index, name, kind):
    own = {"targets": [Local()]} if kind is Train else {"conn_id": "local", "compute": "pc"}
    file = pinned(tmp_path, index, name) / name
    command = ["python", "-c", REPORTS]

    result = TaskInstance().run(
        kind(
            task_id="train",
            command=command,
            requirements=str(file),
            env=offline(index),
            poll_interval=0.2,
            **own,
        )
    )

    assert result["metrics"] == {"alpha": 1, "beta": 0}


@slow
@pytest.mark.parametrize("backend", backends.ALL)
@pytest.mark.parametrize("is_in_code", [False, True])
def test_a_lock_installs_on_every_backend(request, tmp_path, index, backend, is_in_code):
    training = Task(request.getfixturevalue(f"{backend}_harness"), patience=120)
    repack("uv", index.folder)
    folder = pinned(tmp_path, index, "uv.lock")
    code = {"code": folder} if is_in_code else {}

    result = training.run(REPORTS, requirements=folder / "uv.lock", env=offline(index), **code)

    assert result["metrics"] == {"alpha": 1, "beta": 0}


@pytest.mark.parametrize("name", ["uv.lock", pytest.param("pylock.toml", marks=slow)])
def test_a_lock_replaces_the_images_build_and_warns_every_job_of_the_node(image, name):
    image.preinstall(wheel("alpha", 1, says="the image's"))
    file = project(image, pyproject("torch>=2", "alpha>=1")) / name

    for is_first in (True, False):
        news = install(image, file, shared_dir=f"{image.folder}/shared")

        assert news == {"torch": "2.5.1", "sympy": "2", "alpha": "the image's"}
        assert ("Installing" in image.log) == is_first
        assert image.warnings == [
            "The requirements take the place of the image's sympy 1, torch 2.5.1+cu124."
        ]


@slow
@pytest.mark.parametrize("is_in_code", [False, True])
def test_a_changed_lock_gets_another_environment(image, is_in_code):
    for version in "12":
        folder = project(image, pyproject(f"alpha=={version}"))
        fields = {"shared_dir": f"{image.folder}/shared", "code": is_in_code and folder}

        assert install(image, folder / "uv.lock", **fields) == {"alpha": version}


@slow
def test_a_pyproject_keeps_the_images_build_and_pips_constraints(image):
    files = {"pyproject.toml": pyproject("trainer", "alpha"), "pins.txt": "alpha<2"}
    folder = write(image.folder / "project", files)

    news = install(image, folder / "pyproject.toml", env={"PIP_CONSTRAINT": f"{folder}/pins.txt"})

    assert (news, image.warnings) == ({"trainer": "1", "alpha": "1"}, [])


@slow
@pytest.mark.parametrize("name", ALL)
def test_the_projects_own_package_is_installed_from_the_code(image, name):
    lock(image.folder / "code/app", image.index.url, mylib("own", "alpha==1"))

    news = install(image, image.folder / "code/app" / name, code=image.folder / "code")

    assert news == {"mylib": "own", "alpha": "1"}


@slow
@pytest.mark.parametrize("name", ["uv.lock", "pyproject.toml"])
def test_outside_the_code_the_own_package_is_left_out_with_a_warning(image, name, caplog):
    assert install(image, project(image, mylib("own", "alpha==1")) / name) == {"alpha": "1"}
    assert "without the project's own package" in caplog.text


MEMBER = '[tool.uv.workspace]\nmembers = ["libs/*"]\n[tool.uv.sources]\nmylib.workspace = true'
BESIDE = '[tool.uv.sources]\nmylib = { path = "../lib" }'


@pytest.mark.parametrize("name", uv_lock_first)
@pytest.mark.parametrize(
    ("sources", "place", "is_in_code"),
    [
        case("a member", MEMBER, "libs/a", False),
        case("a member in the code", MEMBER, "libs/a", True, is_slow=True),
        case("a path that leaves the code", BESIDE, "../lib", True, is_slow=True),
    ],
)
def test_what_the_project_takes_from_folders_is_installed(image, name, sources, place, is_in_code):
    (image.folder / "project").mkdir()
    files = under(place, mylib("shipped", "alpha==1"))
    folder = project(image, {**files, "pyproject.toml": pyproject("mylib", more=sources)})

    news = install(image, folder / name, code=is_in_code and folder)

    assert news == {"mylib": "shipped", "alpha": "1"}


@slow
@pytest.mark.parametrize("name", ["uv.lock", "libs/b/pyproject.toml"])
def test_a_workspace_with_no_project_at_its_top(image, name):
    files = {**under("libs/a", mylib("member")), "pyproject.toml": MEMBER}
    files["libs/b/pyproject.toml"] = pyproject("mylib", "alpha==1")

    assert install(image, project(image, files) / name) == {"mylib": "member", "alpha": "1"}


@slow
@pytest.mark.parametrize("name", ["uv.lock", "pyproject.toml"])
def test_a_folder_of_wheels_is_shipped(image, name):
    files = {"pyproject.toml": pyproject("alpha>=9", more='[tool.uv]\nfind-links = ["wheels"]')}
    folder = project(image, files | under("wheels", wheel("alpha", 9)))

    assert install(image, folder / name) == {"alpha": "9"}


@slow
@pytest.mark.parametrize("name", ["uv.lock", "pyproject.toml"])
def test_an_extra_chooses_a_named_index(image, name):
    cpu = image.serve(wheel("vision", "5+cpu"))
    more = f"""
        optional-dependencies = {{ cpu = ["vision>=1"], other = ["alpha>=1"] }}
        [tool.uv]
        sources.vision.index = "cpu"
        index = [{{ name = "cpu", url = "{cpu.url}", explicit = true }}]
    """

    news = install(image, project(image, pyproject(more=more)) / f"{name}[cpu]")

    assert news == {"vision": "5+cpu"}


@slow
@pytest.mark.parametrize(
    "setting", ['[[tool.uv.index]]\nurl = "{}"\ndefault = true', '[tool.uv]\nindex-url = "{}"']
)
def test_the_projects_own_index_outranks_pips(image, setting):
    own = image.serve(wheel("alpha", 0))
    write(image.folder, {"pyproject.toml": pyproject("alpha", more=setting.format(own.url))})

    news = install(image, image.folder / "pyproject.toml")

    assert (news, image.index.asked) == ({"alpha": "0"}, [])


@slow
@pytest.mark.parametrize(("has_its_own", "version"), [(False, "2"), (True, "0")])
def test_the_best_version_wins_among_pips_indexes_but_not_over_the_projects(
    image, has_its_own, version
):
    old = image.serve(wheel("alpha", 0))
    own = f'[[tool.uv.index]]\nurl = "{old.url}"' * has_its_own
    write(image.folder, {"pyproject.toml": pyproject("alpha", more=own)})

    news = install(image, image.folder / "pyproject.toml", env={"PIP_EXTRA_INDEX_URL": old.url})

    assert news == {"alpha": version}


@slow
@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize("given_to", ["pip", "uv"])
def test_an_indexs_password_is_used_and_never_shown(image, name, given_to):
    private = image.serve(wheel("alpha", 7), login=f"me:{PASSWORD}")
    url = private.url.replace("//", f"//me:{quote(PASSWORD, safe='')}@")
    folder = lock(image.folder / "project", url, {"pyproject.toml": pyproject("alpha>=1")})
    env = {"PIP_INDEX_URL": url}
    if given_to == "uv":
        named = f'[[index]]\nname = "own"\nurl = "{private.url}"\ndefault = true'
        write(folder, {"uv.toml": named})
        env = {"UV_INDEX_OWN_USERNAME": "me", "UV_INDEX_OWN_PASSWORD": PASSWORD}

    assert install(image, folder / name, env=env) == {"alpha": "7"}
    assert "dummy" not in image.log


@slow
def test_a_password_in_the_file_is_not_in_uvs_complaint(image):
    wrong = f'index-url = ["http://me:dummy-password@{image.index.host}/simple"]'
    write(image.folder, {"pyproject.toml": pyproject("alpha"), "uv.toml": wrong})

    log = start(image, image.folder / "pyproject.toml").fails("setup_failed").log

    assert "me:***@" in log
    assert "dummy" not in log


@slow
@pytest.mark.parametrize("name", LOCKS)
def test_a_file_that_differs_from_its_hash_fails_the_job(image, name):
    file = project(image, pyproject("alpha==1")) / name
    write(image.index.folder, wheel("alpha", 1, says="changed"))

    log = start(image, file).fails("setup_failed").log

    assert re.search("(?i)(hash|size) mismatch", log)
    assert "instead" not in log


def test_a_lock_for_another_python_fails_for_good_before_any_download(image):
    text = pyproject("alpha", python=">=3.30")
    file = write(image.folder, {"pyproject.toml": text}) / "pyproject.toml"

    report = start(image, file).fails("setup_failed").report

    assert re.match(r"pyproject.toml is for Python >=3.30, not 3\.\d+", report.message)
    assert (report.retryable, image.index.asked) == (False, [])


@slow
def test_uv_comes_from_pips_index_or_the_job_says_that_it_is_needed(image):
    file = project(image, pyproject("alpha>=1")) / "uv.lock"
    image.uv.unlink()

    assert "uv.lock needs uv" in start(image, file).fails("setup_failed").report.message
    repack("uv", image.index.folder)
    assert install(image, file) == {"alpha": "1"}


@slow
@pytest.mark.parametrize("name", ALL)
def test_an_image_with_uv_needs_no_pip(image, name):
    write(image.site, {"no-pip.pth": "import sys; sys.modules.update(pip=None, ensurepip=None)\n"})
    file = project(image, pyproject("alpha==1")) / name

    assert install(image, file, env={"UV_DEFAULT_INDEX": image.index.url}) == {"alpha": "1"}


@slow
@pytest.mark.parametrize("name", ALL)
def test_an_images_other_settings_change_nothing(image, name):
    env = {"UV_SYSTEM_PYTHON": "1", "UV_LOCKED": "1", "PIP_PREFER_BINARY": "1"}
    folder = project(image, pyproject("alpha==1"))
    write(folder, {".python-version": "3.99"})

    assert install(image, folder / name, code=folder, env=env) == {"alpha": "1"}
    assert "uv has no match for pip's setting prefer-binary" in image.log


@slow
@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(image, name, encoding):
    folder = project(image, pyproject("alpha==1"))
    for file in map(folder.joinpath, ALL):
        file.write_text(file.read_text(), encoding=encoding, newline="\r\n")

    assert install(image, folder / name, code=folder) == {"alpha": "1"}
