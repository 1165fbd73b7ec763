import pytest

OPTIONS = ["--type=v4-16", "--spot", "--cache=gs://b/cache", "--poll=0.02"]
TRAIN = ["--", "jaxcap", "train", "--workdir", "gs://b/it's a $run; `x`"]


def creations(cloud):
    return cloud.calls("tpu-vm create") + cloud.calls("queued-resources create")


@pytest.mark.parametrize("kind", [[], ["--queued"]])
def test_preemption_recreates_and_reruns_the_same_code(cloud, kind):
    cloud.write("plan.1", "preempt")  # which also edits the checkout
    cloud.run("resume", *OPTIONS, *kind, "--env=NOTE=a & b", "--create-flag=--labels=a=b", *TRAIN)
    first, second = creations(cloud)
    assert first == second and {"--spot", "--labels=a=b"} <= set(first)
    assert cloud.read("starts.1") == ["first", "first"]
    for home in cloud.homes:
        assert (home / "arguments").read_text().split("\0")[:-1] == TRAIN[2:]
        variables = (home / "environment").read_text().split("\0")
        assert {"JAXCAP_CACHE=gs://b/cache", "NOTE=a & b"} <= set(variables)


def test_a_crash_just_before_preemption_shows_is_no_failure(cloud):
    cloud.write("plan.1", "crash-then-preempt")
    cloud.run("resume", *OPTIONS, "--delete", *TRAIN)
    assert len(creations(cloud)) == 2
    assert cloud.read("node") == []


@pytest.mark.parametrize("step", [143, "reboot"])
def test_an_interrupted_worker_restarts_all_on_the_same_tpu(cloud, step):
    cloud.write("plan.0", "wait")
    cloud.write("plan.1", step)
    cloud.run("resume", *OPTIONS, *TRAIN)
    assert len(creations(cloud)) == 1
    assert len(cloud.read("starts.0")) == len(cloud.read("starts.1")) == 2


@pytest.mark.parametrize("status", [1, 2, 137])
def test_a_failure_on_one_worker_ends_the_loop(cloud, status):
    cloud.write("plan.0", "wait")
    cloud.write("plan.1", status)
    result = cloud.run("resume", *OPTIONS, "--delete", *TRAIN, status=status)
    assert f"[w1] error {status}" in result.stdout
    assert len(cloud.read("starts.1")) == 1
    assert "saved" in cloud.run("logs", "--worker=0", status=143).stdout


def test_an_earlier_failure_is_run_again(pod):
    pod.write("plan.1", 2)
    pod.run("run", "--cache=gs://b/cache", *TRAIN)
    pod.run("logs", status=2)
    pod.run("resume", *OPTIONS, *TRAIN)
    assert len(pod.read("starts.1")) == 2


def test_restarts_are_limited(cloud):
    cloud.write("plan.1", 143, 143, 143)
    assert "giving up" in cloud.run("resume", *OPTIONS, "--max-restarts=1", *TRAIN, status=1).stderr
    assert len(cloud.read("starts.1")) == 2


def test_a_refused_creation_is_retried_only_after_one_has_worked(cloud):
    cloud.write("faults/tpu-vm.create", "fail", "ok", "fail")
    assert "could not create" in cloud.run("resume", *OPTIONS, *TRAIN, status=1).stderr
    assert len(creations(cloud)) == 1
    cloud.write("preempt-install")
    cloud.run("resume", *OPTIONS, *TRAIN)
    assert len(creations(cloud)) == 4


def test_a_failed_installation_ends_the_loop(cloud):
    cloud.write("broken-install")
    assert "no solution found" in cloud.run("resume", *OPTIONS, *TRAIN, status=1).stderr
    assert len(cloud.calls("tpu-vm scp")) == 1


def test_a_waiting_request_keeps_its_place(cloud):
    cloud.write("request", "WAITING_FOR_RESOURCES")
    cloud.write("queue", "WAITING_FOR_RESOURCES", "PROVISIONING")
    cloud.run("resume", *OPTIONS, "--queued", *TRAIN)
    assert creations(cloud) == cloud.calls("queued-resources delete") == []


def test_a_lost_connection_deletes_nothing(cloud):
    cloud.run("create", "--type=v4-16")
    cloud.write("faults/tpu-vm.list", *["fail"] * 30)
    assert "no answer" in cloud.run("resume", *OPTIONS, "--poll=0", *TRAIN, status=1).stderr
    assert cloud.calls()[1:] == cloud.calls("tpu-vm list")


@pytest.mark.parametrize("stop", [False, True])
def test_it_follows_its_own_running_job_and_no_other(pod, stop):
    pod.write("plan.0", "wait")
    pod.run("run", "--cache=gs://b/cache", *TRAIN)
    pod.wait_for_jobs()
    assert "another command" in pod.run("resume", *OPTIONS, *TRAIN, "--seed=1", status=1).stderr

    pod.write("calls")
    pod.write("faults/tpu-vm.ssh", "fail")
    resume = pod.start("resume", *OPTIONS, *TRAIN)
    pod.wait_until(lambda: len(pod.calls("tpu-vm ssh")) >= 3)
    if stop:
        pod.run("stop")
    pod.write("release")
    assert ("was stopped" if stop else "ended well") in pod.finish(resume, status=int(stop)).stderr
    assert pod.calls("tpu-vm scp") == []
    assert len(pod.read("starts.0")) == 1
