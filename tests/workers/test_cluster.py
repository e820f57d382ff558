"""Ray asks cloud metadata addresses where it runs, so it is only started in a network namespace with no way out."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import feedline as fl


def isolation():
    """The start of a command line that runs the rest with loopback as its only network."""
    for flags in "-n", "-rn":
        command = ["unshare", flags, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
        if shutil.which("unshare") and subprocess.run([*command, "true"], capture_output=True).returncode == 0:
            return command
    pytest.skip("needs `unshare`, `ip` and the right to make a network namespace")


@pytest.mark.interop
@pytest.mark.timeout(900)
def test_the_cases_pass_on_a_real_cluster():
    cases = Path(__file__).with_name("cluster_cases.py")
    # Ray's sockets go in this folder, and their paths must be short.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:
        # Without bytecode, each of some thirty workers would compile Ray anew.
        dropped = "RAY_", "PYTEST_", "PYTHONDONTWRITEBYTECODE"
        environment = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
        environment |= {
            "HOME": folder,
            "RAY_TMPDIR": folder,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On Linux too, this keeps every node on 127.0.0.1.
            "RAY_memory_monitor_refresh_ms": "0",  # Or the memory of other tests could get a worker killed.
        }
        command = [*isolation(), sys.executable, "-m", "pytest", "-qx", f"--basetemp={folder}/cases", cases]
        assert subprocess.run(command, env=environment).returncode == 0


def test_a_missing_ray_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(ImportError, match=r"pip install 'feedline\[ray\]'"):
        list(fl.Dataset.range(3).map(abs, 1, executor="ray").ignore_errors())
