"""A pytest plugin that stops each process of a run unless the kernels it has loaded are the sanitized ones."""

from pathlib import Path

import pytest
from sitecustomize import BUILD

from feedline import _image, _native


def pytest_sessionstart(session):
    for path in (Path(_native.__file__), Path(_image.__file__)):
        code = path.read_bytes()
        if path.parent != Path(BUILD) or b"__asan_report_" not in code or b"__ubsan_handle_" not in code:
            raise pytest.UsageError(f"{path} was loaded, which is not the sanitized build.")
        if reporter := session.config.pluginmanager.get_plugin("terminalreporter"):
            reporter.write_line(f"Loaded with ASan and UBSan: {path}")
