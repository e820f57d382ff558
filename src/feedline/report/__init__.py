"""What an iterator measured, what follows from it, and views of that."""

from feedline.report.report import Report, StageReport

__all__ = ["Report", "StageReport"]
