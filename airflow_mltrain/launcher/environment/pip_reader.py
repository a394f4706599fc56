"""Runs as a script in the job's environment, and writes what pip would do there to a JSON file.

Its arguments are that file and the requirements file. pip itself reads its settings and the
requirements. It has no public way to tell of them, so whatever goes wrong leaves the work to pip.
"""

from __future__ import annotations

import importlib
import json
import os
import re
import ssl
import sys
from typing import Any

_KNOWN = re.compile(
    r"(extra-)?index-url|no-index|find-links|trusted-host|(client-)?cert|proxy|keyring-provider"
    r"|constraint|(no|only)-binary|require-hashes|pre|timeout|retries"
    # The rest change nothing in what is installed.
    r"|(no-)?(cache-dir|compile|user)|no-(input|color|warn-.*|python-version-warning)|log|quiet"
    r"|verbose|progress-bar|disable-pip-version-check|root-user-action|break-system-packages"
    r"|require-virtualenv|exists-action|resume-retries"
)


class _OnlyPip(Exception):
    """Names what uv would not do as pip does."""


def _pip(module: str) -> Any:
    return importlib.import_module(f"pip._{module}")


def _ask_pip(listing: str) -> dict[str, Any]:
    command = _pip("internal.commands").create_command("install")
    options = command.parse_args(["--no-input"])[0]
    unknown = []
    for key, _ in command.parser._get_ordered_configuration_items():
        option = command.parser.get_option(f"--{key}")
        if option and not _KNOWN.fullmatch(option.get_opt_string()[2:]):
            unknown.append(f"pip's setting {key}")
    session = command._build_session(options)
    finder = command._build_package_finder(options, session)

    def read(file: str, is_constraint: bool) -> list[Any]:
        parse = _pip("internal.req.req_file").parse_requirements
        return list(parse(file, session, finder, options, is_constraint))

    of_settings = [each for file in options.constraints for each in read(file, True)]
    found = [*of_settings, *read(listing, False)]
    keyring = getattr(options, "keyring_provider", "")
    # pip 26 keeps `--pre` with the finer choices that it has added.
    releases = getattr(finder, "release_control", None)
    early = releases.all_releases if releases else set()
    places = (_pip("internal.models.link").Link(at) for at in finder.index_urls + finder.find_links)
    objections = {
        "--prefer-binary": finder.prefer_binary,
        "--all-releases or --only-final": early - {":all:"} or (releases and releases.only_final),
        "--use-feature": options.features_enabled,
        "pip's keyring": keyring == "import",
        "an index with no TLS that pip does not trust": any(
            at.scheme == "http" and not session.is_secure_origin(at) for at in places
        ),
    }
    unknown += filter(objections.get, objections)
    has_hashes = any((each.options or {}).get("hashes") for each in found)
    flags = ["--require-hashes"] * bool(options.require_hashes or has_hashes)
    flags += ["--prerelease=allow"] * bool(early or getattr(finder, "allow_all_prereleases", 0))
    flags += ["--keyring-provider=subprocess"] * (keyring == "subprocess")
    for kind in ("no", "only"):
        names = getattr(finder.format_control, f"{kind}_binary")
        flags += [f"--{kind}-binary={name}" for name in sorted(names)]
    return {
        "objection": unknown and f"uv has no match for {unknown[0]}",
        "indexes": finder.index_urls,
        "links": finder.find_links,
        "trusted": list(finder.trusted_hosts),
        "requirements": [_line(each) for each in found if not each.constraint],
        "constraints": [_line(each) for each in found if each.constraint],
        "build_constraints": [_line(each) for each in of_settings],
        "flags": flags,
        "variables": _variables(options),
    }


def _line(parsed: Any) -> str:
    options = dict(parsed.options or {})
    hashes = options.pop("hashes", {})
    if any(options.values()):
        raise _OnlyPip("a requirement's own options")
    ends = (f" --hash={kind}:{digest}" for kind in hashes for digest in hashes[kind])
    return f"{'-e ' * parsed.is_editable}{parsed.requirement}{''.join(ends)}"


def _variables(options: Any) -> dict[str, str]:
    """uv's, for the way to the indexes."""
    found = {
        "UV_HTTP_TIMEOUT": str(max(30, round(options.timeout))),
        "UV_HTTP_RETRIES": str(options.retries),
    }
    given = options.cert or os.getenv("REQUESTS_CA_BUNDLE") or os.getenv("CURL_CA_BUNDLE")
    if not given:
        with open(given := f"{sys.argv[1]}.pem", "wb") as bundle:
            for path in (_pip("vendor.certifi").where(), ssl.get_default_verify_paths().cafile):
                with open(path or os.devnull, "rb") as file:
                    bundle.write(file.read() + b"\n")
    found["SSL_CERT_DIR" if os.path.isdir(given) else "SSL_CERT_FILE"] = given
    if options.client_cert:
        found["SSL_CLIENT_CERT"] = options.client_cert
    if options.proxy:
        for name, value in (("http", options.proxy), ("https", options.proxy), ("no", "")):
            found[f"{name}_proxy"] = found[f"{name.upper()}_PROXY"] = value
    return found


if __name__ == "__main__":
    try:
        answer = _ask_pip(sys.argv[2])
    except _OnlyPip as what:
        answer = {"objection": f"uv has no match for {what}"}
    except (Exception, SystemExit) as error:  # Its text may hold a password.
        answer = {"objection": f"pip's settings could not be read for uv ({type(error).__name__})"}
    with open(sys.argv[1], "w") as answer_file:
        json.dump({**answer, "path": sys.path[1:]}, answer_file)
