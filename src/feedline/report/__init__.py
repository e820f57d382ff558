"""An iterator's measurements, the advice that follows from them, and their text, HTML and trace views."""

from feedline.report.report import Report, StageReport

__all__ = ["Report", "StageReport"]
