"""A fake cloud for the TPU scripts: one TPU named "pod", whose two workers are temporary folders."""

import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

HERE = Path(__file__).parent
# PATH holds the fakes and these alone, so a real gcloud, pip or uv is out of the scripts' reach.
PROGRAMS = (
    "awk bash cat cp dirname env flock git grep gzip head ln mkdir mktemp mv rm sed setsid sleep tail tar "
    "touch true wc xargs"
)


class Cloud:
    def __init__(self, root):
        self.folder = root / "cloud"
        self.checkout = root / "the checkout"
        self.bin = root / "bin"
        self.env = {"PATH": str(self.bin), "HOME": str(root), "TMPDIR": str(root), "CLOUD": str(self.folder)}
        self.homes = [self.folder / "workers" / worker for worker in "01"]

        shutil.copytree(HERE / "fakes", self.folder / "fakes")
        (self.folder / "faults").mkdir()
        self.write("calls")
        self.bin.mkdir()
        for name in ("gcloud", "python3"):
            (self.bin / name).symlink_to(self.folder / "fakes" / name)
        for name in PROGRAMS.split():
            (self.bin / name).symlink_to(shutil.which(name))

        shutil.copytree(HERE.parents[1] / "tpu_scripts", self.checkout / "tpu_scripts")
        (self.checkout / "pyproject.toml").touch()
        (self.checkout / "version").write_text("first\n")
        self.git("init", "--template=")

    def git(self, *arguments):
        subprocess.run(["git", *arguments], cwd=self.checkout, env=self.env, check=True, capture_output=True)

    def start(self, script, *arguments, tpu=("pod", "--zone=z")):
        command = [self.checkout / "tpu_scripts" / f"{script}.sh", *tpu, *arguments]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, env=self.env, cwd=self.folder, text=True, **pipes)

    def finish(self, process, status=0):
        try:
            stdout, stderr = process.communicate(timeout=60)
        finally:
            process.kill()
        assert process.returncode == status, stdout + stderr
        return subprocess.CompletedProcess(process.args, status, stdout, stderr)

    def run(self, script, *arguments, status=0, **options):
        return self.finish(self.start(script, *arguments, **options), status)

    def write(self, name, *lines):
        (self.folder / name).write_text("".join(f"{line}\n" for line in lines))

    def read(self, name):
        path = self.folder / name
        return path.read_text().splitlines() if path.exists() else []

    def calls(self, action=""):
        """The arguments after "gcloud compute tpus" of each call that begins with `action`."""
        records = (self.folder / "calls").read_text().split("\0\1\0")[:-1]
        calls = [record.split("\0")[2:] for record in records]
        return [call for call in calls if " ".join(call).startswith(action)]

    def wait_until(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.01)

    def wait_for_jobs(self):
        self.wait_until(lambda: self.read("starts.0") and self.read("starts.1"))


@pytest.fixture
def cloud(tmp_path):
    if sys.platform != "linux":
        pytest.skip("the fake workers need Linux, like the real ones")
    cloud = Cloud(tmp_path)
    yield cloud
    cloud.write("release")  # ends any job that a test left waiting


@pytest.fixture
def pod(cloud):
    """The cloud, with its TPU created and set up."""
    cloud.run("create", "--type=v4-16")
    cloud.run("setup")
    return cloud
