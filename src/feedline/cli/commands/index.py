"""`feedline index`."""

import errno
import os
from collections.abc import Sequence

from feedline.cli.errors import UsageError
from feedline.cli.inputs import InputOptions, open_input
from feedline.cli.options import AsJson, Files, with_index_options
from feedline.cli.records.reading import check_rereadable
from feedline.cli.terminal import counted, say, say_json
from feedline.formats import indexing
from feedline.storage import remote
from feedline.storage.files import is_remote

_WAY_OUT = "Index a copy in a place that can be written, and move the hidden .index files along with the data."


@with_index_options
def index(files: Files, options: InputOptions, as_json: AsJson = False) -> None:
    """Write each file's index beside it, so that no reader has to scan the file.

    Give the options that the files will be read with. A compressed file gets only its count.
    """
    with open_input(files, options) as found:
        if found.kind == "images":
            raise UsageError("Images need no index: each is a file of its own.")
        check_rereadable(found.paths)
        _check_writable(found.paths)
        try:
            written = indexing.publish(found.indexing_format(), found.paths)
        except OSError as error:
            if isinstance(error, PermissionError) or error.errno == errno.EROFS:
                error.add_note(f"(Indexing must read the files and write beside them. {_WAY_OUT})")
            raise
    total = sum(records for _, records in written)
    if as_json:
        listed = [
            {"path": path, "index": target or None, "records": records}
            for path, (target, records) in zip(found.paths, written)
        ]
        say_json({"records": total, "files": listed})
        return
    say(f"Indexed {counted(total, 'record')} in {counted(len(written), 'file')}.")
    if needless := sum(not target for target, _ in written):
        say(f"Note: nothing was written for {counted(needless, 'file')} whose records can be found without an index.")


def _check_writable(paths: Sequence[str]) -> None:
    """Raises before any file is scanned if it is already clear that an index cannot be written."""
    if any(map(remote.is_http, paths)):
        raise UsageError(f"Cannot write an index beside these files: HTTP is for reading. {_WAY_OUT}")
    for folder in sorted({os.path.dirname(os.path.abspath(path)) for path in paths if not is_remote(path)}):
        if not os.access(folder, os.W_OK):
            raise UsageError(f"Cannot write an index in {folder}: the folder is read-only. {_WAY_OUT}")
