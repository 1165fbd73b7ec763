"""Joining a job. JAX's own `initialize` is replaced, so nothing is detected or contacted."""

from unittest import mock

import jax
import pytest

from jaxcap.errors import JaxcapError
from jaxcap.training import hosts


@pytest.fixture
def initialize(monkeypatch):
    monkeypatch.setenv(hosts.VARIABLE, "auto")
    monkeypatch.setattr(jax.distributed, "initialize", initialize := mock.Mock())
    return initialize


@pytest.mark.parametrize(("tasks", "devices"), [("2", [0, 1, 2, 3]), ("8", None)])
def test_under_slurm_a_hosts_only_task_takes_all_of_its_gpus(initialize, monkeypatch, tasks, devices):
    for name, value in {"NTASKS": tasks, "STEP_NUM_NODES": "2", "GPUS_ON_NODE": "4"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    hosts.connect()
    initialize.assert_called_once_with(local_device_ids=devices)
    assert not jax.config.values["jax_enable_preemption_service"]  # It would swallow SIGTERM.


def test_auto_without_a_cluster_names_the_other_way(initialize):
    initialize.side_effect = ValueError("coordinator_address should be defined.")
    with pytest.raises(JaxcapError, match="HOST:PORT"):
        hosts.connect()
