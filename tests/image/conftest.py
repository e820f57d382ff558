import pytest

from feedline import _image


@pytest.fixture(params=["libjpeg-turbo", "Pillow"])
def backend(request, monkeypatch):
    """Runs a test on each JPEG decoder."""
    if request.param == "Pillow":
        monkeypatch.setattr(_image, "HAS_JPEG", False)
    elif not _image.HAS_JPEG:
        pytest.skip("built without libjpeg-turbo")
    return request.param
