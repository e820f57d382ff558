import os
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# No test may reach beyond this machine, and none needs a GPU's memory or a framework's start-up chatter.
os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
os.environ.setdefault("NO_GCE_CHECK", "true")
os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--switch-interval", type=float, help="seconds between thread switches, to shake out races")


def pytest_configure(config):
    # A shell's background job ignores Ctrl-C, and the scripts that tests interrupt would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.setswitchinterval(config.getoption("--switch-interval") or sys.getswitchinterval())


@pytest.fixture(autouse=True)
def private_cache_folder(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("user-cache")
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(folder))
    return folder


@pytest.fixture(scope="session")
def tf():
    """TensorFlow, the oracle. Tests that use it are marked `interop`."""
    import tensorflow

    return tensorflow


@pytest.fixture(scope="session")
def corpus():
    """Files written by other projects, which are kept outside this one."""
    folder = os.environ.get("FEEDLINE_CORPUS")
    if not folder or not Path(folder).is_dir():
        pytest.skip("FEEDLINE_CORPUS does not name a folder")
    return Path(folder)
