"""Packs what a training takes from the worker's disk: its code and its requirements."""

import logging
from pathlib import Path
from typing import Any

from airflow_mltrain.launcher.inputs.archives import reader_of
from airflow_mltrain.model.code import Code
from airflow_mltrain.model.commands import check_is_split
from airflow_mltrain.model.project import ProjectFiles
from airflow_mltrain.model.requirement_names import read_by_uv
from airflow_mltrain.model.requirements import RequirementsFile, check_list
from airflow_mltrain.model.urls import Url

log = logging.getLogger(__name__)


def spec_fields(given: dict[str, Any], is_strict: bool = False) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    code, requirements, warnings = given.get("code"), given.get("requirements", ()), []
    if isinstance(code, Url) and code.kind == "file":
        code = Code(Path(code.path), is_strict=is_strict)
        for omission in code.omissions():
            log.info("%s", omission)
        warnings += [
            *code.warnings(),
            *code.check_scripts(given["command"], given.get("setup", ())),
        ]
    check_is_split(given.get("command", ()), lambda path: isinstance(code, Code) and code.has(path))
    # What an archive holds shows only on the node, as what a URL does.
    known = given["code"] if isinstance(code, Code) and _is_archive(code) else code
    if isinstance(requirements, Path) and (named := read_by_uv(requirements)):
        files = ProjectFiles(*named, known if isinstance(known, Code) else None)
        project, packed = files.pack()
        name = f"{project.file}[{','.join(project.extras)}]".removesuffix("[]")
        fields.update(requirements=(name,), requirement_files=packed, uv_project=project)
        warnings += dict.fromkeys(files.warnings)
    elif isinstance(requirements, Path):
        file = RequirementsFile(requirements, known, "image" in given)
        fields.update(requirements=(file.line,), requirement_files=file.pack())
        warnings += file.warnings
    else:
        check_list(requirements, known)
    if isinstance(code, Code):
        fields["code"] = code.pack()
    for warning in warnings:
        log.warning("%s", warning)
    return fields


def _is_archive(code: Code) -> bool:
    only, *others = code.files.values()
    return not others and reader_of(str(only)) is not None
