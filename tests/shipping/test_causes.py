"""What keeps a command from starting is named, and before anything is submitted."""

import random

import pytest

from airflow_mltrain.model.errors import BadArgument
from tests.launcher.conftest import at
from tests.shipping.files import write
from tests.shipping.rendering import on_every_backend, render

CRLF = "#!/bin/sh\r\necho trained\r\n"


@on_every_backend
@pytest.mark.parametrize("command", [["./train.sh"], "./train.sh --fast"])
def test_a_script_with_crlf_is_refused(backend, command, tmp_path):
    with pytest.raises(BadArgument, match=r"^code=.*train\.sh, which has Windows line ends.*LF"):
        render(backend, code=write(tmp_path, {"train.sh": CRLF}), command=command)


@pytest.mark.parametrize(
    ("script", "arguments"),
    [
        (CRLF, {"command": ["bash", "train.sh"]}),
        (CRLF, {"command": "sed -i 's/\\r//' train.sh && ./train.sh"}),
        (CRLF, {"command": ["./train.sh"], "setup": ["dos2unix train.sh"]}),
        ("#!/usr/bin/perl -w\r\n", {"command": ["./train.sh"]}),
    ],
)
def test_crlf_that_may_still_work_gets_a_warning(tmp_path, task_log, script, arguments):
    render(code=write(tmp_path, {"train.sh": script}), **arguments)

    assert "train.sh has Windows line ends" in "".join(task_log)


@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_python_reads_crlf_and_a_byte_order_mark_so_nothing_is_said(tmp_path, task_log, mark):
    render(code=write(tmp_path, {"train.py": f"{mark}#!/usr/bin/env python\r\npass\r\n"}))

    assert "line ends" not in "".join(task_log)


@pytest.mark.parametrize(
    ("command", "encoding", "words"),
    [
        (["bash", "train.sh"], "utf-8-sig", "train.sh has a byte order mark"),
        (["bash", "train.sh"], "utf-16", "train.sh is saved as UTF-16"),
        (["python", "train.py"], "utf-16", "train.py is saved as UTF-16"),
    ],
)
def test_an_encoding_that_the_interpreter_misreads_gets_a_warning(
    tmp_path, task_log, command, encoding, words
):
    render(code=write(tmp_path, {command[1]: "rate=1\n".encode(encoding)}), command=command)

    assert words in "".join(task_log)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("\ufeff#!/bin/sh\n", "has a byte order mark"),
        (CRLF.encode("utf-8-sig"), "has a byte order mark.*LF"),
        (CRLF.encode("utf-16"), "UTF-16"),
        ("echo\n", "chmod"),
    ],
)
def test_a_program_that_linux_will_not_start_is_refused(tmp_path, content, words):
    with pytest.raises(BadArgument, match=rf"^code=.*train\.sh.*{words}"):
        render(code=write(tmp_path, {"train.sh": content}), command=["./train.sh"])


@on_every_backend
@pytest.mark.parametrize("command", [["python train.py"], ["torchrun train.py", "--fast"]])
def test_several_words_in_the_first_item_are_refused(backend, command):
    with pytest.raises(BadArgument, match=r"^command\[0\]='\w+ train\.py' is one item"):
        render(backend, command=command)


def test_a_program_of_the_code_may_have_a_space_in_its_path(tmp_path):
    code = write(tmp_path, {"python tools/train": "#!/bin/sh\n"})
    (code / "python tools/train").chmod(0o755)

    assert "python tools/train" in str(render(code=code, command=["python tools/train"]))


def test_crlf_in_code_that_only_the_node_sees_is_named_there(task, tmp_path):
    code = write(tmp_path / "code", {"train.sh": CRLF})

    message = task.run(["./train.sh"], code=at(code)).fails("exit_code").report.message

    assert "train.sh has Windows line ends" in message
    assert "first item" not in message


@on_every_backend
def test_a_long_variable_is_blamed_and_not_shown(backend):
    with pytest.raises(BadArgument, match=r"^env\['CONFIG'\].* takes 140,007 bytes") as caught:
        render(backend, env={"CONFIG": "x" * 140_000})

    assert "xxx" not in str(caught.value)


def test_the_longest_variable_that_is_taken_does_start(task):
    env = {"A": "x" * (128 * 2**10 - 3)}
    render(env=env)
    task.run(["true"], env=env, records=None).succeeds()

    env["A"] += "x"
    with pytest.raises(BadArgument, match=r"^env\['A'\]"):
        render(env=env)
    assert "too long" in task.run(["true"], env=env).fails("exit_code").report.message


@pytest.mark.parametrize(
    ("backend", "count"), [("azure_batch", 2), ("vertex", 2), ("kubernetes", 11), ("local", 21)]
)
def test_variables_that_are_too_long_together_are_blamed(backend, count):
    with pytest.raises(BadArgument, match=r"^env=.* is too long"):
        render(backend, env={f"PART_{at}": "x" * 100_000 for at in range(count)})


@pytest.mark.parametrize("backend", ["azure_batch", "vertex"])
def test_a_long_list_of_requirements_is_blamed(backend):
    with pytest.raises(BadArgument, match=r"^requirements=.* is too long.*in a file"):
        render(backend, requirements=[f"package{at}==1" for at in range(10_000)])


def test_wheels_that_no_config_map_can_carry_are_blamed(tmp_path):
    write(tmp_path, {"all.txt": "./a.whl", "a.whl": random.Random(0).randbytes(2**21)})
    arguments = {"requirements": tmp_path / "all.txt", "code": write(tmp_path / "code", {"a": ""})}

    with pytest.raises(BadArgument, match=r"^requirements=.* takes 2(\.\d+)? MiB.*in code="):
        render("kubernetes", **arguments)
    for backend in ("local", "vertex"):
        assert len(str(render(backend, **arguments))) < 2**15
