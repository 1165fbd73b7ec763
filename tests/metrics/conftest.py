import logging

import pytest


@pytest.fixture
def logs(caplog, monkeypatch):
    """`caplog`, even after another test has run the command line, which stops logs from propagating."""
    monkeypatch.setattr(logging.getLogger("jaxcap"), "propagate", True)
    caplog.set_level(logging.INFO, "jaxcap")
    return caplog


@pytest.fixture
def without_java(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
