import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import feedline as fl


@pytest.mark.interop
@pytest.mark.parametrize("backend", ["jax", "torch", "tensorflow"])
def test_keras(backend):
    checks = Path(__file__).with_name("keras_checks.py")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", checks]
    result = subprocess.run(command, env={**os.environ, "KERAS_BACKEND": backend}, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(("package", "release"), [("keras", "2.15.0"), ("keras", "3.6.0"), ("jax", "0.4.35.dev1")])
def test_an_old_release_is_refused_by_name(monkeypatch, package, release):
    monkeypatch.setitem(sys.modules, package, SimpleNamespace(__version__=release))
    with pytest.raises(ImportError, match=f"this is {package} {release}"):
        getattr(fl.Dataset.range(1), f"to_{package}")()
