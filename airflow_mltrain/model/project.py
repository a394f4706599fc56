"""Gathers a `pyproject.toml` or a lock, and the folders that it names, for uv to read on the node.

They are read here only to learn what to ship, and to refuse what would fail after a node bills.
"""

import os
import re
import sys
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from airflow_mltrain.launcher.protocol.plan import Project
from airflow_mltrain.launcher.protocol.requirements import as_text

from .bundle import Bundle
from .code import Code
from .errors import BadArgument

Toml = dict[str, Any]
_PYPROJECT = "pyproject.toml"
_PYTHONS_IMAGE = re.compile(r"(?:docker\.io/)?(?:library/)?python:3\.(\d+)")


class ProjectFiles:
    """uv reads them in `code` if all are there. Otherwise they are packed apart from it."""

    def __init__(self, file: Path, extras: list[str], code: Code | None) -> None:
        self.warnings: list[str] = []
        self._file, self._code = Path(os.path.abspath(file)), code
        self._extras = sorted({str(canonicalize_name(each)) for each in extras})
        self._folder = self._file.parent
        self._texts: dict[Path, bytes] = {}
        self._libraries: set[Path] = set()
        try:
            self._gather()
        except (AttributeError, LookupError, TypeError, InvalidSpecifier) as error:
            fault = f"is not laid out as a {file.name} is ({type(error).__name__})."
            raise self._refusal(fault, "See what uv says of it, and correct it.") from None

    def pack(self) -> tuple[Project, Bundle | None]:
        needed = [*self._texts, *self._libraries]
        is_as_read = all(path.read_bytes() == text for path, text in self._texts.items())
        if self._code and is_as_read and all(map(self._is_in_code, needed)):
            top, bundle = self._code.path, None
        else:
            files: dict[Path, Path | bytes] = {
                path: path for each in sorted(self._libraries) for path in self._files_of(each)
            }
            top = Path(os.path.commonpath([self._folder, *needed]))
            named = {os.path.relpath(path, top): at for path, at in (files | self._texts).items()}
            bundle = Bundle(named)
        project = Project(
            file=os.path.relpath(self._file, top),
            extras=self._extras,
            requires_python=self._requires_python,
            pythons=self._pythons,
            installs_itself=self._folder in self._libraries,
            has_libraries=bool(self._libraries),
        )
        return project, bundle

    def _gather(self) -> None:
        name, toml = self._file.name, self._read(self._file)
        own = self._read_settings(self._folder, is_needed=name == "uv.lock")
        about = own.get("project", {})
        if name == _PYPROJECT:
            self._gather_pyproject(own)
        elif name == "uv.lock":
            self._gather_uv_lock(toml, about)
        else:
            self._gather_pylock(toml)
        for place in (*_uv(own).get("find-links", ()), *_uv(own).get("index", ())):
            self._add(place if isinstance(place, str) else place["url"], self._folder)
        groups = sorted(own.get("dependency-groups", ()))
        is_plain = groups == ["dev"] and about.get("dependencies")
        if groups and not (is_plain or name.startswith("pylock")):
            self._warn(f"is installed without its dependency groups: {', '.join(groups)}.")
        self._requires_python = (about if name == _PYPROJECT else toml).get("requires-python", "")
        wanted = SpecifierSet(self._requires_python)
        self._pythons = [
            minor for minor in range(40) if any(f"3.{minor}.{n}" in wanted for n in range(30))
        ]

    def _gather_pyproject(self, own: Toml) -> None:
        about = own.get("project", {})
        is_dynamic = "dependencies" in about.get("dynamic", ())
        if not (is_dynamic or self._declared(about)):
            fix = "List them there. `poetry export` writes Poetry's own as a requirements.txt."
            raise self._refusal("has no dependencies under [project].", fix)
        if is_dynamic:
            self._need_itself("has dynamic dependencies, which only its build can tell.")
        elif _uv(own).get("package", "build-system" in own):
            self._offer_itself()
        self._follow_sources(self._folder)
        if own.get("tool", {}).get("poetry", {}).get("source"):
            fault = "names Poetry's own sources, which uv would pass over for another index."
            raise self._refusal(fault, "Run `poetry export -o requirements.txt`, and name that.")
        if (self._folder / "uv.lock").exists():
            self._warn("pins nothing, and the uv.lock beside it is not used. Name that to use it.")

    def _follow_sources(self, folder: Path) -> None:
        sources, members = _uv(self._read(folder / _PYPROJECT)).get("sources", {}), {}
        for root in (folder, *folder.parents):
            if (file := root / _PYPROJECT).is_file() and "workspace" in _uv(toml := _load(file)):
                patterns = _uv(toml)["workspace"].get("members", ())
                files = [at for each in patterns for at in root.glob(f"{each}/{_PYPROJECT}")]
                if folder / _PYPROJECT in (files := [file, *files]):
                    members = {_name(_load(at).get("project", {})): at.parent for at in files}
                    if folder == self._folder != root and (root / "uv.lock").exists():
                        self._warn("pins nothing, and its workspace's uv.lock is not used.")
                    for name, source in _uv(self._read_settings(root)).get("sources", {}).items():
                        self._follow(name, source, root, members)
                break
        for name, source in sources.items():
            self._follow(name, source, folder, members)

    def _follow(self, name: str, source: Any, start: Path, members: dict[str, Path]) -> None:
        for each in source if isinstance(source, list) else [source]:
            member = each.get("workspace") and members.get(canonicalize_name(name))
            written = os.path.relpath(member, start) if member else each.get("path")
            if path := self._add(written, start):
                self._follow_sources(path)

    def _gather_uv_lock(self, lock: Toml, about: Toml) -> None:
        packages = lock["package"]
        roots = [each for each in packages if "." in each["source"].values()]
        if about:
            self._check_is_current(lock, about, roots[0] if roots else {})
        wanted = [(_name(about), extra) for extra in ("", *self._extras)]
        # With no project at its top, uv installs all of a workspace.
        members = () if about else lock.get("manifest", {}).get("members", ())
        wanted += [(name, extra) for name in members for extra in ("", *self._extras)]
        for name, extra in wanted:  # It grows.
            for package in (each for each in packages if each["name"] == name):
                for need in _needs(package, extra):
                    found = ((need["name"], each) for each in ("", *need.get("extra", ())))
                    wanted += [each for each in found if each not in wanted]
                for kind, place in package["source"].items():
                    if place == "." and kind == "editable":
                        self._offer_itself()
                    elif kind == "registry" and "://" not in place and not os.path.isabs(place):
                        for file in (*package.get("wheels", ()), package.get("sdist", {})):
                            self._add(file.get("path"), self._folder / place)
                    elif kind in ("editable", "directory", "path"):
                        self._add(place, self._folder)

    def _check_is_current(self, lock: Toml, about: Toml, root: Toml) -> None:
        """`uv sync --locked` would also refuse a lock for the node having another index."""
        manifest = lock.get("manifest", {})
        exempt = [_name(about), *map(_name, manifest.get("overrides", ()))]
        exempt += manifest.get("excludes", ())
        locked = {need["name"] for extra in ("", *self._extras) for need in _needs(root, extra)}
        asked = root.get("metadata", {}).get("requires-dist", ())
        extras = {(each["name"], extra) for each in asked for extra in each.get("extras", ())}

        def fits(wish: Requirement, name: str) -> bool:
            versions = [each.get("version") for each in lock["package"] if each["name"] == name]
            within = (not at or wish.specifier.contains(at, prereleases=True) for at in versions)
            return not versions or any(within)

        settings = _uv(self._read_settings(self._folder))
        overrides = [it for it in settings.get("override-dependencies", ()) if isinstance(it, str)]
        needs = list(_parsed(self._declared(about)))
        for wish in (*needs, *_parsed(overrides)):
            name = canonicalize_name(wish.name)
            is_met = fits(wish, name)
            if wish in needs:
                has_extras = all((name, canonicalize_name(it)) in extras for it in wish.extras)
                is_met = name in exempt or (is_met and name in locked and has_extras)
            if not (is_met or wish.marker):
                wish.url = None  # It may hold a password.
                fault = f"is out of date: its {_PYPROJECT} asks for {wish}."
                raise self._refusal(fault, "Run `uv lock`.")

    def _gather_pylock(self, lock: Toml) -> None:
        self._check_extras(lock.get("extras", ()))
        for package in lock["packages"]:
            single = (package.get(kind, {}) for kind in ("directory", "archive", "sdist"))
            for place in (*single, *package.get("wheels", ())):
                if os.path.normpath(place.get("path", "/")) == ".":
                    self._need_itself("holds the project itself (`--no-emit-project` would not).")
                elif "url" not in place:
                    self._add(place.get("path"), self._folder)

    def _declared(self, about: Toml) -> list[str]:
        optional = about.get("optional-dependencies", {})
        if "optional-dependencies" not in about.get("dynamic", ()):
            self._check_extras(optional)
        chosen = (at for name, at in optional.items() if canonicalize_name(name) in self._extras)
        return [*about.get("dependencies", ()), *(line for lines in chosen for line in lines)]

    def _check_extras(self, names: Any) -> None:
        known = sorted(map(canonicalize_name, names))
        for extra in (each for each in self._extras if each not in known):
            raise self._refusal(f"has no extra {extra!r}.", f"It has {', '.join(known) or 'none'}.")
        if known and not self._extras:
            example = f"{self._file.name}[{known[0]}]"
            self._warn(f"is installed without its extras. To add one, write it like {example!r}.")

    def _offer_itself(self) -> None:
        """Its folder may be all of a repository, which is not shipped unasked."""
        if self._is_in_code(self._folder):
            self._libraries.add(self._folder)
        else:
            self._warn("is installed without the project's own package, which is not in code=.")

    def _need_itself(self, fault: str) -> None:
        if not self._is_in_code(self._folder):
            raise self._refusal(fault, f"Pass its folder as code={str(self._folder)!r}.")
        self._libraries.add(self._folder)

    def _add(self, written: str | None, start: Path) -> Path | None:
        """Give it back if it is a project not seen before. An absolute path is the node's."""
        if not written or os.path.isabs(written) or "://" in written:
            return None
        path = Path(os.path.normpath(start / written))
        if not path.exists():
            raise self._refusal(f"needs {path}, which does not exist.", "Deploy it with the DAG.")
        if path in self._libraries or path == self._folder:
            return None
        self._libraries.add(path)
        return path if (path / _PYPROJECT).is_file() else None

    def _is_in_code(self, path: Path) -> bool:
        code = self._code
        return bool(code and code.path.is_dir() and code.has(os.path.relpath(path, code.path)))

    def _files_of(self, library: Path) -> list[Path]:
        if self._code and self._is_in_code(library):
            files = (Path(os.path.abspath(each)) for each in self._code.files.values())
            return [each for each in files if each.is_relative_to(library)]
        found = Code(library, "requirements", is_strict=True)
        self.warnings += [*found.warnings(), *found.omissions()]
        return list(found.files.values())

    def _read_settings(self, folder: Path, is_needed: bool = False) -> Toml:
        if (folder / "uv.toml").exists():
            self._read(folder / "uv.toml")
        file = folder / _PYPROJECT
        return self._read(file) if is_needed or file.exists() else {}

    def _read(self, file: Path) -> Toml:
        toml = _load(file)
        self._texts[file] = as_text(file.read_bytes()).encode()  # uv reads only UTF-8.
        return toml

    def _warn(self, text: str) -> None:
        self.warnings.append(f"requirements={str(self._file)!r} {text}")

    def _refusal(self, fault: str, fix: str) -> BadArgument:
        return BadArgument("requirements", str(self._file), fault, fix)


def check_python(project: Project, image: str | None, is_local: bool) -> None:
    """Where the node's Python is known already. Elsewhere the launcher checks it."""
    if is_local:
        minor, where = sys.version_info.minor, "this machine's Airflow"
    elif found := _PYTHONS_IMAGE.match(image or ""):
        minor, where = int(found[1]), f"image={image!r}"
    else:
        return
    if minor not in project.pythons:
        fault = f"is for Python {project.requires_python}, and {where} has 3.{minor}."
        fix = "Train on such a Python, or change requires-python and lock again."
        raise BadArgument("requirements", project.file, fault, fix)


def _load(file: Path) -> Toml:
    try:
        return tomllib.loads(as_text(file.read_bytes()))
    except OSError as error:
        why = error.strerror
        fix = f"A path starts at the DAG file's folder. A uv.lock needs its {_PYPROJECT} beside it."
    except ValueError as error:
        why, fix = str(error), "It must be TOML, saved as UTF-8."
    raise BadArgument("requirements", str(file), f"cannot be read: {why}.", fix)


def _uv(pyproject: Toml) -> Toml:
    return dict(pyproject.get("tool", {}).get("uv", {}))


def _name(about: Toml) -> str:
    return canonicalize_name(about.get("name", ""))


def _needs(package: Toml, extra: str) -> list[Toml]:
    optional = package.get("optional-dependencies", {})
    return list(optional.get(extra, ()) if extra else package.get("dependencies", ()))


def _parsed(lines: list[str]) -> Iterator[Requirement]:
    for line in lines:
        with suppress(InvalidRequirement):  # uv is the judge of that.
            yield Requirement(line)
