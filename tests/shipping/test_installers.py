"""Real uv and real pip, held to one suite, against indexes on loopback."""

import contextlib
import hashlib
import io
import itertools
import json
import os
import re
import ssl
import subprocess
import sys
import zipfile
from pathlib import Path
from urllib.parse import quote

import pytest
import trustme

from airflow_mltrain import SubmitBatchTask, Train
from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.targets import Local
from tests.launcher.conftest import at, oldest_python
from tests.shipping.files import library, under, write, zipped
from tests.support.index import repack, serve
from tests.support.tasks import TaskInstance

slow = pytest.mark.slow
both = pytest.mark.parametrize("installer", ["uv", "pip"])
# What only pip's own code does for it need not run every time.
uv_first = pytest.mark.parametrize("installer", ["uv", pytest.param("pip", marks=slow)])

NAMES = ("torch", "sympy", "vision", "trainer", "alpha", "mylib")
SAYS = f"""
import importlib.util, json
from importlib import import_module, metadata
names = list(filter(importlib.util.find_spec, {NAMES}))
print("has", json.dumps({{name: import_module(name).says for name in names}}))
for name in names:  # No stand-in is left to hide the real metadata.
    assert metadata.distribution(name).read_text("WHEEL")
"""
PASSWORD = "dummy/pass#word"


def wheel(name, version, *needs, says=None):
    info = f"{name}-{version}.dist-info"
    about = [f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}"]
    about += [f"Provides-Extra: {each}" for each in re.findall(r"extra == '(\w+)'", "".join(needs))]
    files = {
        f"{name}.py": f"says = {says or str(version)!r}",
        f"{info}/METADATA": "\n".join([*about, *(f"Requires-Dist: {each}" for each in needs), ""]),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{each},,\n" for each in [*files, f"{info}/RECORD"])
    return {f"{name}-{version}-py3-none-any.whl": zipped(files)}


CUDA = wheel("torch", "2.5.1+cu124", "sympy>=1", "alpha<2; extra == 'opt'", "absent; os_name=='x'")
IMAGE = {"torch": "2.5.1+cu124", "sympy": "1"}
PUBLIC = {
    **wheel("torch", "2.5.1", "sympy"),
    **wheel("torch", "2.6.0", "sympy"),
    **wheel("sympy", 2),
    **wheel("vision", 1, "torch==2.5.1"),
    **wheel("trainer", 1, "torch>=2", "vision; extra == 'images'", "torch>=2.6; extra == 'new'"),
    **wheel("alpha", 1),
    **wheel("alpha", 2),
    **wheel("alpha", "3rc1"),
}


class Node:
    """An image that has a CUDA build of PyTorch, and uv on its PATH."""

    def __init__(self, task, folder, stack):
        self._task, self._stack, self._count = task, stack, itertools.count()
        self.folder, self.image = folder, folder / "image"
        create = [oldest_python(), "-m", "venv", "--without-pip", "--system-site-packages"]
        subprocess.run([*create, self.image], check=True)
        self.site = next(self.image.glob("lib/*/site-packages"))
        self.preinstall({**CUDA, **wheel("sympy", 1)})
        self.uv = self.image / "bin/uv"
        self.uv.symlink_to(Path(sys.executable).with_name("uv"))
        self.index = self.serve(PUBLIC)
        self.env = {
            "HOME": str(folder / "home"),
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_INDEX_URL": self.index.url,
        }

    def preinstall(self, wheels):
        for content in wheels.values():
            zipfile.ZipFile(io.BytesIO(content)).extractall(self.site)

    def serve(self, wheels, **options):
        folder = write(self.folder / f"index-{next(self._count)}", wheels)
        return self._stack.enter_context(serve(folder, **options))

    def start(self, installer, requirements, command=SAYS, env=None, **fields):
        return self._task.start(
            ["python", "-c", command],
            installer=installer,
            requirements=requirements,
            python=str(self.image / "bin/python"),
            env={name: value for name, value in {**self.env, **(env or {})}.items() if value},
            **{"records": None, **fields},
        )

    def install(self, installer, requirements, **fields):
        """Give what differs from the image, and see that this very installer did it."""
        self.log = self.start(installer, requirements, **fields).succeeds().log
        assert "instead" not in self.log, self.log
        assert ("Successfully installed" in self.log) == (installer == "pip"), self.log
        return self.news()

    def news(self):
        has = json.loads(re.search(r"^has (.*)", self.log, re.M)[1])
        return dict(has.items() - IMAGE.items())


@pytest.fixture
def node(task, tmp_path):
    with contextlib.ExitStack() as stack:
        yield Node(task, tmp_path, stack)


def case(name, *values, is_slow=False):
    return pytest.param(*values, id=name, marks=[slow] * is_slow)


@both
def test_a_dependency_never_hides_the_images_cuda_build(node, installer):
    before = sorted(node.site.rglob("*.py")), sorted(node.site.glob("*-info/*"))

    assert node.install(installer, ["trainer[images]", "torch"]) == {"trainer": "1", "vision": "1"}
    assert not [path for path in node.index.asked if re.search("/files/(torch|sympy)", path)]
    assert (sorted(node.site.rglob("*.py")), sorted(node.site.glob("*-info/*"))) == before


@uv_first
@pytest.mark.parametrize(
    ("lines", "news"),
    [
        case("its local version", ["torch==2.5.1+cu124", "alpha"], {"alpha": "2"}),
        case("its public version", ["Torch==2.5.1", "alpha"], {"alpha": "2"}, is_slow=True),
        case("its extra", ["torch[opt]"], {"alpha": "1"}),
        case("a marker", ["torch>3; os_name == 'x'", "alpha"], {"alpha": "2"}, is_slow=True),
        case("too old", ["torch>=2.6"], {"torch": "2.6.0"}),
        case("too old for an extra", ["trainer[new]"], {"torch": "2.6.0", "trainer": "1"}),
        case("beneath it", ["torch", "sympy>1"], {"sympy": "2"}, is_slow=True),
        case("--pre", ["--pre", "alpha"], {"alpha": "3rc1"}, is_slow=True),
    ],
)
def test_only_what_the_image_does_not_satisfy_is_installed(node, installer, lines, news):
    assert node.install(installer, lines) == news
    if installer == "uv":
        assert ("place of the image's torch 2.5.1+cu124" in node.log) == ("torch" in news)


@uv_first
def test_the_images_packages_count_in_every_form_and_need_be_on_no_index(node, installer):
    nightly = wheel("vision", "0.20.0a0+e000cf0.nv24.10")
    old = {"alpha.py": "says = 'egg'", "alpha.egg-info/WHEEL": "."}
    old["alpha.egg-info/PKG-INFO"] = "Metadata-Version: 1.1\nName: Alpha\nVersion: 1\n"
    old["alpha.egg-info/requires.txt"] = "torch\n\n[more]\nabsent\n"
    old["odd.egg-info"] = "Metadata-Version: 1.1\nName: odd\nVersion: 0.1ubuntu1\n"
    old["broken-1.dist-info/RECORD"] = ""
    origin = {"url": "file:///build/torch.whl", "archive_info": {}}
    old["torch-2.5.1+cu124.dist-info/direct_url.json"] = json.dumps(origin)
    node.preinstall(nightly)
    write(node.site, old)
    index = node.serve(wheel("trainer", 1, "alpha", "vision>=0.19"))

    news = node.install(installer, ["trainer"], env={"PIP_INDEX_URL": index.url})

    assert news == {"trainer": "1", "alpha": "egg", "vision": "0.20.0a0+e000cf0.nv24.10"}


@uv_first
def test_a_shipped_wheel_and_library_are_installed_and_name_no_index(node, installer):
    other = node.serve(wheel("alpha", 9))
    own = wheel("sympy", 1, says="shipped")
    files = {**own, **under("lib", library("shipped"))}
    uvs = f'[[tool.uv.index]]\nname = "x"\nurl = "{other.url}"\n'
    files["lib/pyproject.toml"] += f'{uvs}[tool.uv.sources]\nalpha = {{ index = "x" }}\n'
    files |= {"uv.toml": f'extra-index-url = ["{other.url}"]', ".python-version": "3.99"}
    write(node.folder / "home", {".config/uv/uv.toml": files["uv.toml"]})
    env = {"UV_INDEX": other.url, "UV_FIND_LINKS": other.links, "UV_REINSTALL": "1"}
    code = at(write(node.folder / "code", files))

    news = node.install(installer, [*own, "./lib", "alpha", "torch"], code=code, env=env)

    assert (news, other.asked) == ({"sympy": "shipped", "mylib": "shipped", "alpha": "2"}, [])


@uv_first
@pytest.mark.parametrize(
    "file",
    [
        case("global", "etc/pip/pip.conf", is_slow=True),
        case("user", "home/.config/pip/pip.conf", is_slow=True),
        case("legacy", "home/.pip/pip.conf", is_slow=True),
        case("site", "image/pip.conf"),
    ],
)
def test_each_pip_conf_counts(node, installer, file):
    own = node.serve({**wheel("alpha", 7), **wheel("alpha", 8)})
    pins = write(node.folder, {"pins.txt": "alpha<8"}) / "pins.txt"
    # The empty ones outvote this machine's own file.
    text = f"[global]\nindex-url = {node.index.url}\nextra-index-url =\nfind-links =\n"
    write(node.folder, {file: f"{text}[install]\nindex-url = {own.url}\nconstraint = {pins}\n"})
    env = {"PIP_CONFIG_FILE": "", "PIP_INDEX_URL": "", "XDG_CONFIG_DIRS": f"{node.folder}/etc"}

    assert (node.install(installer, ["alpha"], env=env), node.index.asked) == ({"alpha": "7"}, [])


@uv_first
@pytest.mark.parametrize(
    ("lines", "env", "version", "asks_the_first"),
    [
        case("the best of all", ["alpha"], {"PIP_EXTRA_INDEX_URL": "{old.url}"}, "2", True),
        case("an extra", ["--extra-index-url {new.url}", "alpha"], {}, "9", True, is_slow=True),
        case(
            "a file's index replaces all",
            ["alpha", "-i {old.url}"],
            {"PIP_EXTRA_INDEX_URL": "{new.url}"},
            *("0", False),
        ),
        case("no index", ["--no-index", "-f {old.links}", "alpha"], {}, "0", False, is_slow=True),
        case(
            "folders, there or not",
            ["alpha"],
            {"PIP_NO_INDEX": "yes", "PIP_FIND_LINKS": "/absent {old.folder}"},
            *("0", False),
        ),
        case(
            "an index on a disk that is not there",
            ["alpha"],
            {"PIP_EXTRA_INDEX_URL": "file:///absent/simple"},
            *("2", True),
            is_slow=True,
        ),
    ],
)
def test_the_indexes_are_pips(node, installer, lines, env, version, asks_the_first):
    others = {"old": node.serve(wheel("alpha", 0)), "new": node.serve(wheel("alpha", 9))}
    env = {name: value.format(**others) for name, value in env.items()}

    news = node.install(installer, [line.format(**others) for line in lines], env=env)

    assert (news, bool(node.index.asked)) == ({"alpha": version}, asks_the_first)


@uv_first
def test_pips_proxy_is_used(node, installer):
    proxy = node.serve(wheel("alpha", 7))
    env = {"PIP_PROXY": proxy.origin, "http_proxy": proxy.origin, "HTTP_PROXY": proxy.origin}

    # The tests' `no_proxy` names loopback, and pip's own setting wins over that.
    assert (node.install(installer, ["alpha"], env=env), node.index.asked) == ({"alpha": "7"}, [])


@pytest.fixture
def tls(tmp_path):
    """A server's context, whose certificate `ca.pem` has signed. `own.pem` is also a client's."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    own = authority.issue_cert("127.0.0.1")
    own.private_key_and_cert_chain_pem.write_to_path(tmp_path / "own.pem")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tmp_path / "ca.pem")
    context.load_cert_chain(tmp_path / "own.pem")
    return context


@uv_first
@pytest.mark.parametrize("way", ["certificates", pytest.param("trusted host", marks=slow)])
def test_tls_is_as_pip_has_it(node, installer, tls, way):
    tls.verify_mode = ssl.CERT_REQUIRED if way == "certificates" else ssl.CERT_NONE
    index = node.serve(wheel("alpha", 7), tls=tls)
    lines, env = [f"-i {index.url}", "alpha"], {}
    if way == "certificates":
        env = {"PIP_CERT": f"{node.folder}/ca.pem", "PIP_CLIENT_CERT": f"{node.folder}/own.pem"}
    else:
        lines.append(f"--trusted-host {index.host}")

    assert node.install(installer, lines, env=env) == {"alpha": "7"}


@slow
@both
def test_an_unknown_certificate_is_refused(node, installer, tls):
    index = node.serve(wheel("alpha", 7), tls=tls)
    env = {"PIP_INDEX_URL": index.url, "PIP_RETRIES": "0", "UV_INSECURE_HOST": index.host}

    node.start(installer, ["alpha"], env=env).fails("setup_failed")

    assert index.asked == []


@uv_first
@pytest.mark.parametrize("where", ["pip.conf", case("line", "line", is_slow=True), "netrc"])
def test_a_password_opens_the_index_and_never_reaches_the_log(node, installer, where):
    password = "dummy-password" if where == "netrc" else PASSWORD
    index = node.serve(wheel("alpha", 7), login=f"me:{password}")
    url = index.url.replace("//", f"//me:{quote(password, safe='')}@")
    lines, env = [f"-i {url}", "alpha"], {}
    if where == "pip.conf":
        file = write(node.folder, {"pip.conf": f"[global]\nindex-url = {url}"}) / "pip.conf"
        lines, env = ["alpha"], {"PIP_CONFIG_FILE": str(file), "PIP_INDEX_URL": ""}
    elif where == "netrc":
        write(node.folder, {"home/.netrc": f"machine 127.0.0.1 login me password {password}\n"})
        lines[0] = f"-i {index.url}"

    news = node.install(installer, lines, env=env, shared_dir=str(node.folder / "shared"))

    assert (news, "dummy" in node.log) == ({"alpha": "7"}, False)
    kept = [path for path in (node.folder / "shared").rglob("*") if path.is_file()]
    assert [path for path in kept if not path.is_symlink() and b"dummy" in path.read_bytes()] == []


@both
def test_a_line_that_cannot_be_parsed_does_not_give_away_its_password(node, installer):
    line = f"--index_url http://me:dummy-password@{node.index.host}/simple"

    log = node.start(installer, [line, "alpha"]).fails("setup_failed").log

    assert ("--index_url" in log, "dummy-password" in log) == (True, False)


@uv_first
@pytest.mark.parametrize("is_right", [True, pytest.param(False, marks=slow)])
def test_hashes_are_checked(node, installer, is_right):
    def pinned(name, version, content):
        return f"{name}=={version} --hash=sha256:{hashlib.sha256(content).hexdigest()}"

    content = PUBLIC["vision-1-py3-none-any.whl"] if is_right else b"another"
    lines = [pinned("vision", 1, content), pinned("torch", "2.5.1+cu124", b"the public one")]
    lines.append(pinned("sympy", 1, b"the public one"))

    if is_right:
        assert node.install(installer, lines) == {"vision": "1"}
    else:
        assert "DO NOT MATCH THE HASHES" in node.start(installer, lines).fails("setup_failed").log


@pytest.mark.parametrize("has", ["none", pytest.param("an old one", marks=slow)])
def test_pip_gets_uv_from_the_requirements_own_index(node, has):
    node.uv.unlink()
    if has != "none":
        write(node.image, {"bin/uv": "#!/bin/sh\necho uv 0.4.30"})
    index = node.serve(wheel("alpha", 7), login="me:dummy-password")
    repack("uv", index.folder, zipfile.ZIP_STORED)
    lines = [f"-i {index.url.replace('//', '//me:dummy-password@')}", "alpha"]

    assert (node.install("uv", lines), node.index.asked) == ({"alpha": "7"}, [])


@pytest.mark.parametrize(
    ("uv", "lines", "env", "why"),
    [
        case("no uv", None, [], {}, "neither the image nor pip's indexes gave uv"),
        case("a setting", ..., [], {"PIP_UPGRADE": "1"}, "uv has no match for pip's setting upg"),
        case("an option", ..., ["--prefer-binary"], {}, "uv has no match for --pre", is_slow=True),
        case(
            "uv fails halfway",
            '[ "$1" = -V ] && echo uv 9.0 && exit\n'
            'cd "$(dirname "${3#*=}")"/../lib/*/site-packages && echo "says = 0" >vision.py\n'
            "exit 2",
            *([], {}, "uv exited with code 2"),
        ),
    ],
)
def test_pip_takes_over_and_says_why(node, uv, lines, env, why):
    if uv is not ...:
        node.uv.unlink()
        write(node.image, {"bin/uv": f"#!/bin/sh\n{uv}"} if uv else {})

    node.log = node.start("uv", [*lines, "alpha"], env=env).succeeds().log

    assert f"pip installs them instead, because {why}" in node.log
    assert (node.news(), "ERROR" in node.log) == ({"alpha": "2"}, False)


@slow
def test_a_lock_file_of_the_public_build_keeps_the_images_too(node):
    pins = [f"{name} --hash=sha256:{'0' * 64}" for name in ("torch==2.5.1", "sympy==1")]
    digest = hashlib.sha256(PUBLIC["vision-1-py3-none-any.whl"]).hexdigest()

    node.log = node.start("uv", [*pins, f"vision==1 --hash=sha256:{digest}"]).succeeds().log

    assert node.news() == {"vision": "1"}


@slow
def test_an_index_with_no_tls_is_asked_only_if_pip_trusts_it(node):
    proxy = node.serve(wheel("alpha", 7))
    env = {"PIP_INDEX_URL": "http://index.invalid/simple", "PIP_PROXY": proxy.origin}

    node.start("uv", ["alpha"], env=env).fails("setup_failed")

    assert proxy.asked == []
    assert node.install("uv", ["--trusted-host index.invalid", "alpha"], env=env) == {"alpha": "7"}


@both
def test_an_image_with_uv_and_no_pip_keeps_its_packages(node, installer):
    hides = "import sys; sys.modules.update(pip=None, ensurepip=None)\n"
    write(node.site, {"no-pip.pth": hides})
    other = node.serve(wheel("trainer", 9))
    # Where uv only stands for a pip that is missing, its own settings count.
    env = {"UV_INDEX_URL": node.index.url, "PIP_INDEX_URL": other.url}

    node.log = node.start(installer, ["trainer"], env=env).succeeds().log

    assert (node.news(), other.asked) == ({"trainer": "1"}, [])


@uv_first
def test_a_relative_path_in_a_pip_conf_starts_at_the_code(node, installer):
    write(node.folder / "home", {".pip/pip.conf": "[global]\nfind-links = wheels\n"})
    code = at(write(node.folder / "code", under("wheels", wheel("alpha", 9))))

    news = node.install(installer, ["alpha"], code=code, env={"PIP_CONFIG_FILE": ""})

    assert news == {"alpha": "9"}


def test_a_library_with_only_a_setup_py_is_built_by_pip(node):
    code = at(write(node.folder / "code", {"lib/setup.py": "raise SystemExit(1)"}))

    run = node.start("uv", ["./lib"], code=code).fails("setup_failed")

    assert "pip installs them instead, because lib may need the image's packages" in run.log


@pytest.mark.parametrize("writes_none", ["", "1"])
def test_bytecode_is_compiled_ahead_only_where_python_would_keep_none(node, writes_none):
    script = "import importlib.util as u, os; print(os.path.exists(u.find_spec('alpha').cached))"
    run = node.start("uv", ["alpha"], script, env={"PYTHONDONTWRITEBYTECODE": writes_none})

    assert f"\n{bool(writes_none)}\n" in run.succeeds().log


def test_the_jobs_of_a_node_install_once(node):
    runs = [node.start("uv", ["trainer"], shared_dir=f"{node.folder}/shared") for _ in range(2)]

    logs = "".join(run.succeeds().log for run in runs)

    assert (logs.count('"trainer": "1"'), logs.count("Installing")) == (2, 1)


def plan_of(kind, **arguments):
    own = {"targets": [Local()]} if kind is Train else {"conn_id": "local", "compute": "pc"}
    operator = kind(task_id="train", command="true", **own, **arguments)
    context = TaskInstance().context(operator)
    return json.dumps(context["task"].native_requests(context), default=str)


@pytest.mark.parametrize(
    ("kind", "setting", "uses_uv"),
    [
        (Train, "", True),
        (Train, "pip", False),
        (SubmitBatchTask, "", False),
        (SubmitBatchTask, " UV ", True),
    ],
)
def test_the_setting_chooses_and_changes_no_digest(monkeypatch, kind, setting, uses_uv):
    before = plan_of(kind, requirements=["alpha"])
    monkeypatch.setenv("AIRFLOW__MLTRAIN__INSTALLER", setting)

    plan = plan_of(kind, requirements=["alpha"])

    assert re.findall(r'"installer": "(\w+)"', plan) == ["uv"] * uses_uv
    assert re.findall(r'"digest": "\w+"', plan) == re.findall(r'"digest": "\w+"', before) != []
    assert '"installer"' not in plan_of(kind)


@pytest.mark.parametrize("kind", [Train, SubmitBatchTask])
def test_another_installer_is_refused(monkeypatch, kind):
    monkeypatch.setenv("AIRFLOW__MLTRAIN__INSTALLER", "poetry")

    with pytest.raises(BadArgument, match=r"\[mltrain\] installer='poetry'.*uv or pip"):
        plan_of(kind, requirements=["alpha"])
