import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.interop
@pytest.mark.parametrize("backend", ["jax", "torch", "tensorflow"])
def test_keras(backend):
    checks = Path(__file__).with_name("keras_checks.py")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", checks]
    result = subprocess.run(command, env={**os.environ, "KERAS_BACKEND": backend}, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
