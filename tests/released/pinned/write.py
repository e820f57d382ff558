"""`python -m tests.released.pinned.write FOLDER` writes the samples of these tests, with torch and JAX installed.

Those in `version-1` come from release 0.1.0 on Python 3.11. They are never written again, so this replaces nothing.
"""

import json
import os
import shutil
import sys
import tarfile
import tempfile
import warnings
from itertools import islice
from pathlib import Path

import feedline as fl
from tests.released.pinned.cached import INPUTS, cached
from tests.released.pinned.checkpointed import ADAPTED, HANDED_OVER, PIPELINES
from tests.released.pinned.readers import READERS
from tests.released.pinned.seeded import EPOCHS, STREAMS
from tests.released.pinned.stored import copy_data, working_in
from tests.released.pinned.write_data import write_data
from tests.released.values import digest, digest_of_pass


def _advance(iterator, count):
    assert len(list(islice(iterator, count))) == count
    return iterator


def _checkpoint(name, build, epoch, share):
    """What follows is taken from the run that saved the state, which was never interrupted."""
    ds = build()
    lengths = [len(list(islice(ds, 500))) for _ in range(epoch)] or [len(list(islice(build(), 500)))]
    done = int(min(lengths) * share)
    iterator = _advance(iter(ds), done)
    state = iterator.state_dict()
    following = [digest_of_pass(iterator), digest_of_pass(iter(ds))]
    return {"name": name, "at": f"pass {epoch}, element {done}", "state": state, "following": following}


def checkpoints():
    for name, build in PIPELINES.items():
        # For a reader, these fall within the first file and within the last.
        for epoch, share in [(0, 0.2), (1, 0.85)] if name in READERS else [(0, 0.8), (2, 0.55)]:
            yield _checkpoint(name, build, epoch, share)
    for name in "shuffle(n)", "repeat(3)", "distribute a stream, pad", "unseeded shuffle()", "TFRecord GZIP":
        for share in 0, 1:
            yield _checkpoint(name, PIPELINES[name], 1, share)


def handovers():
    for name, (first, second) in HANDED_OVER.items():
        saved, ds = _checkpoint(name, first, 2, 0.6), second()
        yield saved | {"following": [digest_of_pass(ds.iterate(state=saved["state"])), digest_of_pass(iter(ds))]}


def adapters():
    for adapter in "to_torch", "to_jax":
        for name, build in ADAPTED.items():
            for at in "within a pass", "after a pass", "after set_epoch":
                loader = loop = getattr(build(), adapter)()
                list(loader), list(loader)
                if at == "within a pass":
                    loop = _advance(iter(loader), 7)
                elif at == "after set_epoch":
                    loader.set_epoch(5)
                saved = {"adapter": adapter, "name": name, "at": at, "state": loader.state_dict()}
                yield saved | {"following": [digest(loop), digest(loader)]}


def streams():
    for name, build in STREAMS.items():
        ds = build()
        yield {"name": name, "passes": {epoch: digest_of_pass(ds.iterate(epoch=epoch)) for epoch in EPOCHS}}


def _stored_elements(folder):
    return sum(int(path.stem.split("-")[2]) for path in folder.glob("*/*.seg"))


def caches():
    for number, (name, parts) in enumerate(INPUTS.items()):
        for stop in None, 3:
            folder = Path("caches", f"{number}-{'unfinished' if stop else 'finished'}")
            for part, build in enumerate(parts):
                before = _stored_elements(folder)
                with iter(cached(name, part, folder)) as iterator:
                    list(islice(iterator, stop))
                stored, elements = _stored_elements(folder) - before, list(build())
                if stop and stored == len(elements):  # Some inputs are computed in one piece.
                    shutil.rmtree(folder)
                    break
                yield {"name": name, "part": part, "folder": folder.name, "stored": stored, "all": digest(elements)}


def _anonymous(member):
    member.uid = member.gid = member.mtime = 0
    member.uname = member.gname = ""
    return member


def write(folder):
    folder.mkdir(exist_ok=True)
    write_data(folder / "data")
    outputs = {
        "states": checkpoints,
        "handovers": handovers,
        "streams": streams,
        "caches": caches,
        "adapters": adapters,
    }
    with tempfile.TemporaryDirectory() as scratch, working_in(scratch):
        os.environ["FEEDLINE_CACHE_DIR"] = scratch
        copy_data(folder, Path(scratch))
        for name, records in outputs.items():
            with open(folder / f"{name}.jsonl", "x") as file:
                file.writelines(json.dumps(record, separators=(",", ":")) + "\n" for record in records())
        # One archive stands for hundreds of tiny files.
        with tarfile.open(folder / "caches.tar.gz", "x:gz") as archive:
            archive.add("caches", filter=_anonymous)


if __name__ == "__main__":
    warnings.simplefilter("error", fl.PipelineWarning)
    write(Path(sys.argv[1]).resolve())
