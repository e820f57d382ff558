"""`feedline profile`."""

from typing import Annotated

from typer import Argument, Option

from feedline.cli.errors import UsageError
from feedline.cli.options import AsJson, Overwrite
from feedline.cli.records.output import Output
from feedline.cli.scripts import dataset_from_script
from feedline.cli.terminal import say, say_json
from feedline.storage.publishing import publishing


def profile(
    target: Annotated[str, Argument(metavar="SCRIPT.py:NAME", help="A Dataset, or a function that returns one.")],
    seconds: Annotated[float, Option(min=0, help="Run for at most this long.")] = 5.0,
    max_elements: Annotated[int | None, Option(min=1, help="Stop after this many elements.")] = None,
    step_seconds: Annotated[float, Option(min=0, help="Stand in for a training step of this length.")] = 0.0,
    html: Annotated[str | None, Option(metavar="FILE", help="Also write the report as a page.")] = None,
    trace: Annotated[str | None, Option(metavar="FILE", help="Also write a trace for Perfetto.")] = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Run a script's pipeline, and say which stage is the bottleneck."""
    script, _, name = target.rpartition(":")
    if not script or not name.isidentifier():
        raise UsageError(f"Give a script and a name in it, as in train.py:dataset, not {target!r}.")
    page, timeline = (None if path is None else Output(path, overwrite=overwrite) for path in (html, trace))
    for output in filter(None, (page, timeline)):
        output.check_free([script])
    with dataset_from_script(script, name) as dataset:
        report = dataset.profile(seconds, max_elements=max_elements, step_seconds=step_seconds)
    if page:
        with publishing(page.path) as file:
            file.write(report.to_html().encode())
    if timeline:
        with publishing(timeline.path) as file:
            report.to_trace(file.name)
    if as_json:
        say_json(report.to_dict())
    else:
        say(*str(report).split("\n"))
