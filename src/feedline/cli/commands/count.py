"""`feedline count`."""

from feedline.cli.options import AsJson, Files
from feedline.cli.terminal import progress, say, say_json
from feedline.formats import indexing
from feedline.formats.tfrecord.format import TFRecordFormat
from feedline.storage.patterns import expand


def count(files: Files, as_json: AsJson = False) -> None:
    """Print the number of records. It reads only their headers; verify checks the rest."""
    counts = []
    with progress("Counting") as advance:
        for path in expand(files):
            counts.append((path, indexing.count(TFRecordFormat(), [path])))
            advance(counts[-1][1])
    total = sum(records for _, records in counts)
    if as_json:
        say_json({"records": total, "files": [{"path": path, "records": records} for path, records in counts]})
    else:
        say(str(total))
