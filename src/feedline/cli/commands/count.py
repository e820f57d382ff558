"""`feedline count`."""

from feedline.cli.inputs import InputOptions, open_input
from feedline.cli.options import AsJson, Files, with_index_options
from feedline.cli.terminal import say, say_json
from feedline.formats import indexing


@with_index_options
def count(files: Files, options: InputOptions, as_json: AsJson = False) -> None:
    """Print the number of records, rows or lines.

    It uses stored indexes. Of TFRecord it reads only the headers; verify checks the rest.
    """
    with open_input(files, options) as found:
        if found.kind == "images":
            counts = [1] * len(found.paths)
        else:
            counts = [summary.records for summary in indexing.summaries(found.indexing_format(), found.paths)]
    if as_json:
        listed = [{"path": path, "records": records} for path, records in zip(found.paths, counts)]
        say_json({"records": sum(counts), "files": listed})
    else:
        say(str(sum(counts)))
