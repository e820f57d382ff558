"""Checks for users' own pipelines and formats."""

from feedline.testing.formats import check_format
from feedline.testing.streams import assert_resumes, assert_same

__all__ = ["assert_resumes", "assert_same", "check_format"]
