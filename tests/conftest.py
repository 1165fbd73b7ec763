import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data sets; tests that ask for it are skipped without one."""
    folder = os.environ.get("JAXCAP_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("JAXCAP_TEST_DATA does not name the real data")
    return Path(folder).resolve()
