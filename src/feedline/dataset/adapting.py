"""The methods that hand a dataset to a framework. Each imports its framework on first use."""

from __future__ import annotations

from feedline.dataset.base import Recipe


class Adapting(Recipe):
    pass
