import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TRAIN = ["--", "jaxcap", "train", "--workdir=gs://b/run"]
SCRIPTS = {
    "create": ["--type=v4-8"],
    "setup": [],
    "run": TRAIN,
    "logs": [],
    "stop": [],
    "resume": ["--type=v4-8", "--cache=gs://b/cache", *TRAIN],
    "delete": [],
}
AWKWARD = ["two  words", "it's", '"quoted"', "$HOME", "a;b", "`pwd`", "$(pwd)", "", "*", "~", "a\nb\n"]
AWKWARD += ["back\\slash\\", "a&b|c>d", "{a,b}", "#", "!!", "naïve 猫", "--help", "--dry-run", "--"]


def test_shellcheck_passes():
    shellcheck = shutil.which("shellcheck", path=Path(sys.executable).parent) or shutil.which("shellcheck")
    if not shellcheck:
        pytest.skip("shellcheck is not installed")
    files = [*ROOT.glob("tpu_scripts/*.sh"), *ROOT.glob("tests/tpu_scripts/fakes/*")]
    result = subprocess.run([shellcheck, *files], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize("script", SCRIPTS)
def test_help_and_dry_run_need_no_gcloud(cloud, script):
    (cloud.bin / "gcloud").unlink()
    usage = cloud.run(script, "--help", tpu=()).stdout
    assert usage.startswith(f"Usage: {script}.sh NAME") and "--dry-run" in usage and "shellcheck" not in usage
    lines = cloud.run(script, "--dry-run", "--project=p", *SCRIPTS[script]).stdout.splitlines()
    assert lines
    for line in lines:
        assert line.startswith("gcloud compute tpus ") and line.endswith(" --zone=z --project=p")
    assert "gcloud is not on PATH" in cloud.run(script, *SCRIPTS[script], status=1).stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("delete --zone=z", "give the TPU's name"),
        ("delete a:b --zone=z", "not a TPU's name"),
        ("delete pod", "give --zone"),
        ("delete pod --zone z", "write --zone=VALUE"),
        ("delete pod --zone=z --dryrun", "unexpected argument: --dryrun"),
        ("delete pod other --zone=z", "unexpected argument: other"),
        ("create pod --zone=z", "give --type"),
        ("create pod --zone=z --type=v9-8", "give --runtime"),
        ("create pod --zone=z --type=v4-8 --spot=no", "unexpected argument"),
        ("create pod --zone=z --type=v4-8 --poll=soon", "--poll takes seconds"),
        ("setup pod --zone=z --archive=missing", "no such archive"),
        ("run pod --zone=z --", "give the command"),
        ("run pod --zone=z --env=A -- true", "NAME=VALUE"),
        ("logs pod --zone=z --lines=few", "whole number"),
        ("resume pod --zone=z --type=v4-8 -- jaxcap --workdir=gs://b/run", "--cache=gs://"),
        ("resume pod --zone=z --type=v4-8 --cache=gs://b -- jaxcap --workdir runs/a", "--workdir=gs://"),
    ],
)
def test_a_mistake_gets_one_line_and_calls_nothing(cloud, line, message):
    [error] = cloud.run(*line.split(), tpu=(), status=2).stderr.splitlines()
    assert message in error
    assert cloud.calls() == []


@pytest.mark.parametrize(
    ("arguments", "flags"),
    [
        ("--type=v4-8", "--version=tpu-ubuntu2204-base --accelerator-type=v4-8"),
        ("--type=v5p-8", "--version=v2-alpha-tpuv5 --accelerator-type=v5p-8"),
        ("--type=v6e-8 --spot", "--version=v2-alpha-tpuv6e --accelerator-type=v6e-8 --spot"),
        ("--type=t --runtime=r --create-flag=--labels=a=b", "--version=r --accelerator-type=t --labels=a=b"),
    ],
)
def test_create_then_delete(cloud, arguments, flags):
    cloud.env["CLOUDSDK_COMPUTE_ZONE"] = "y"
    cloud.run("create", *arguments.split(), tpu=["pod"])
    assert cloud.calls() == [["tpu-vm", "create", "pod", *flags.split(), "--zone=y"]]
    cloud.run("delete")
    assert cloud.read("node") == []
    assert "nothing to delete" in cloud.run("delete").stderr


def test_queued_create_waits_and_delete_removes_the_request(cloud):
    cloud.write("queue", "WAITING_FOR_RESOURCES", "PROVISIONING")
    cloud.write("faults/queued-resources.list", "ok", "fail")
    cloud.run("create", "--type=v5litepod-8", "--queued", "--spot", "--poll=0")
    [call] = cloud.calls("queued-resources create")
    assert {"--node-id=pod", "--runtime-version=v2-alpha-tpuv5-lite", "--spot"} <= set(call)
    assert cloud.read("node") == ["READY"]
    cloud.run("delete")
    assert cloud.read("node") == cloud.read("request") == []


@pytest.mark.parametrize("state", ["FAILED", "SUSPENDED"])
def test_queued_create_stops_at_a_dead_request(cloud, state):
    cloud.write("queue", state)
    assert state in cloud.run("create", "--type=v4-8", "--queued", "--poll=0", status=1).stderr


def test_delete_does_not_take_an_error_for_an_absent_tpu(cloud):
    cloud.write("faults/tpu-vm.list", "fail")
    assert "nothing to delete" not in cloud.run("delete", status=1).stderr


def test_setup_sends_the_working_tree_and_keeps_runs(cloud):
    for name in ("old.py", "it's new.py", "ignored"):
        (cloud.checkout / name).touch()
    (cloud.checkout / ".gitignore").write_text("ignored\n")
    cloud.git("add", "old.py", "version")
    cloud.run("create", "--type=v4-16")
    cloud.run("setup")
    sources = [home / "jaxcap-tpu/source" for home in cloud.homes]
    for source in sources:
        assert (source / "old.py").exists()
        (source / "runs").mkdir()

    (cloud.checkout / "old.py").unlink()
    (cloud.checkout / "version").write_text("second\n")
    cloud.run("setup")
    for home, source in zip(cloud.homes, sources, strict=True):
        names = {path.name for path in source.iterdir()}
        assert names == {".gitignore", "it's new.py", "pyproject.toml", "runs", "tpu_scripts", "version"}
        assert (source / "version").read_text() == "second\n"
        venv, first, second = (home / "uv.log").read_text().splitlines()
        assert venv.startswith("venv --python 3.12 ") and first == second and first.endswith(" .[tpu]")


def test_arguments_and_variables_arrive_intact(pod):
    value = " ".join(AWKWARD)
    pod.run("run", "--cache=gs://b/my cache", f"--env=NOTE={value}", "--env=B=", "--", "jaxcap", *AWKWARD)
    pod.run("logs")
    expected = {"JAXCAP_DISTRIBUTED=auto", "JAXCAP_CACHE=gs://b/my cache", f"NOTE={value}", "B="}
    for home in pod.homes:
        assert (home / "arguments").read_text().split("\0")[:-1] == AWKWARD
        assert expected <= set((home / "environment").read_text().split("\0"))


def test_dry_run_prints_what_would_run(pod):
    printed = pod.run("run", "--dry-run", "--", "jaxcap", *AWKWARD).stdout
    pod.run("run", "--", "jaxcap", *AWKWARD)
    calls = pod.calls()[-2:]
    assert shlex.split(printed) == [word for call in calls for word in ["gcloud", "compute", "tpus", *call]]


def test_run_needs_setup(cloud):
    cloud.run("create", "--type=v4-16")
    assert "setup.sh" in cloud.run("run", *TRAIN, status=1).stderr


def test_a_job_outlives_the_connection_and_logs_follow_it(pod):
    assert "no job has run" in pod.run("logs", status=1).stderr
    pod.write("plan.0", "wait")
    pod.run("run", *TRAIN)
    pod.wait_for_jobs()
    assert pod.run("logs", "--no-follow", "--worker=0").stdout == "training on 0\n"
    logs = pod.start("logs")
    pod.wait_until(lambda: any("training on 0" in path.read_text() for path in pod.folder.glob("output.*")))
    pod.write("release")
    lines = pod.finish(logs).stdout.splitlines()
    assert lines == ["[w0] training on 0", "[w0] finished", "[w1] training on 1", "[w1] finished"]


@pytest.mark.parametrize(("step", "status"), [(2, 2), (255, 1), ("reboot", 1)])
def test_logs_fail_when_any_worker_fails(pod, step, status):
    pod.write("plan.1", step)
    pod.run("run", *TRAIN)
    assert "[w1] training on 1" in pod.run("logs", status=status).stdout


def test_a_running_job_is_left_alone(pod):
    pod.write("plan.0", "wait")
    pod.write("plan.1", "wait")
    pod.run("run", *TRAIN)
    pod.wait_for_jobs()
    # gcloud repeats a command whose connection dropped.
    repeat = [pod.bin / "gcloud", "compute", "tpus", *pod.calls()[-1]]
    assert subprocess.run(repeat, env=pod.env, capture_output=True, check=True).stdout == b""
    assert "a job is running" in pod.run("run", *TRAIN, status=1).stderr
    assert "a job is running" in pod.run("setup", status=1).stderr
    pod.run("stop")
    assert pod.run("logs", status=143).stdout.count("saved") == 2
    assert pod.read("starts.0") == pod.read("starts.1") == ["first"]


def test_stop_kills_a_job_that_ignores_sigterm(pod):
    pod.write("plan.0", "deaf")
    pod.run("run", *TRAIN)
    pod.wait_for_jobs()
    pod.run("stop", "--grace=0")
    assert "killed" in pod.run("logs", "--worker=0", status=1).stderr


@pytest.mark.parametrize(("held", "seen"), [("GCLOUD", "agent"), ("OTHER", "none")])
def test_an_ssh_agent_without_gclouds_key_is_hidden_from_it(cloud, held, seen):
    (cloud.bin.parent / ".ssh").mkdir()
    (cloud.bin.parent / ".ssh/google_compute_engine.pub").write_text("ssh-rsa GCLOUD me\n")
    for name, line in (("ssh-add", f"echo ssh-rsa {held} me"), ("gcloud", 'echo "${SSH_AUTH_SOCK-none}"')):
        (cloud.bin / name).unlink(missing_ok=True)
        (cloud.bin / name).write_text(f"#!/usr/bin/env bash\n{line}\n")
        (cloud.bin / name).chmod(0o755)
    cloud.env["SSH_AUTH_SOCK"] = "agent"
    assert cloud.run("setup").stdout.split() == [seen] * 2
