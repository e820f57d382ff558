"""`python -m tests.released.pinned_2.write FOLDER` writes the samples of these tests. It needs torch and transformers.

Once released, those in `version-2` are never written again, so the folder must be new.
"""

import json
import os
import shutil
import sys
import tempfile
import warnings
from itertools import islice
from pathlib import Path
from unittest.mock import patch

import feedline as fl
from feedline import cli
from tests.released.pinned.stored import working_in
from tests.released.pinned_2 import cached, training
from tests.released.pinned_2.checkpointed import CHANGED, LOADED, MERGED, PIPELINES, WORLD_SIZES
from tests.released.pinned_2.files import BESIDE, INDEXED, WITH_SCHEMAS, write_files
from tests.released.pinned_2.stored import at_a_fixed_place, copy_files
from tests.released.values import digest, digest_of_pass


def _advance(iterator, count):
    assert len(list(islice(iterator, count))) == count
    return iterator


def _saved(name, ds, iterator):
    """What follows is taken from the run that saved the state."""
    state = iterator.state_dict()
    return {"name": name, "state": state, "following": [digest_of_pass(iterator), digest_of_pass(iter(ds))]}


def states():
    for name, build in PIPELINES.items():
        ds = build()
        length = len(list(islice(ds, 500)))
        yield _saved(name, ds, _advance(iter(ds), int(0.55 * length)))


def changed():
    for name, (first, second) in CHANGED.items():
        state, ds = _advance(iter(first()), 9).state_dict(), second()
        yield _saved(name, ds, _advance(ds.iterate(state=state), 6))


def merged():
    for name, build in MERGED.items():
        ranks = [_advance(iter(build(rank, 3)), 2) for rank in range(3)]
        state = fl.merge_states([iterator.state_dict() for iterator in ranks])
        rests = {size: [digest(build(rank, size).iterate(state=state)) for rank in range(size)] for size in WORLD_SIZES}
        assert rests[3] == list(map(digest, ranks))
        yield {"name": name, "state": state, "rests": rests}


def loaders():
    for name, build in LOADED.items():
        for at in "within a pass", "after a pass":
            loader = loop = build().to_torch()
            list(loader)
            if at == "within a pass":
                loop = _advance(iter(loader), 3)
            yield {"name": name, "at": at, "state": loader.state_dict(), "following": [digest(loop), digest(loader)]}
    ranks = [MERGED["partitions"](rank, 3).to_torch() for rank in range(3)]
    loops = [_advance(iter(loader), 3) for loader in ranks]
    state = fl.merge_states([loader.state_dict() for loader in ranks])
    yield {"name": "partitions", "at": "merged", "state": state, "following": [digest(loops[1]), digest(ranks[1])]}


def caches(folder):
    for name, build in cached.INPUTS.items():
        with iter(cached.cached(name, folder / name)) as iterator:
            list(islice(iterator, 3 if name == "unfinished" else None))
        stored = sum(int(path.stem.split("-")[2]) for path in (folder / name).glob("*/*.seg"))
        elements = list(build())
        assert stored and (stored < len(elements)) == (name == "unfinished")
        yield {"name": name, "stored": stored, "all": digest(elements)}


def trainer(folder):
    batches = training.train("trained")
    shutil.copy(Path("trained", training.CHECKPOINT, training.FILE), folder)
    yield {"following": batches[17:]}


def write_indexes(folder, scratch):
    import pyarrow

    with at_a_fixed_place(scratch), patch.object(pyarrow, "__version__", "pinned"):
        os.environ["FEEDLINE_CACHE_DIR"] = str(folder / "user-cache")
        for each in INDEXED.values():
            ds = each.read()
            len(ds), list(ds)
        for each in WITH_SCHEMAS.values():
            list(each.read())
    os.environ["FEEDLINE_CACHE_DIR"] = str(scratch)
    (folder / "beside").mkdir()
    copy_files(folder, elsewhere := scratch / "elsewhere")
    for name in BESIDE:
        assert cli.run(["index", str(elsewhere / "files" / INDEXED[name].file)]) == 0
    for index in (elsewhere / "files").glob(".*.index"):
        shutil.copy(index, folder / "beside")


def write(folder, scratch):
    folder.mkdir()
    write_files(folder / "files")
    copy_files(folder, scratch)
    write_indexes(folder, scratch)
    for rank in range(3):
        cached.part(rank).save(folder / "saved" / "ranks")
    cached.lone_shard().save(folder / "saved" / "shard")
    outputs = {
        "states": states(),
        "changed": changed(),
        "merged": merged(),
        "loaders": loaders(),
        "caches": caches(folder / "caches"),
        "trainer": trainer(folder),
    }
    with working_in(scratch):
        for name, records in outputs.items():
            with open(folder / f"{name}.jsonl", "x") as file:
                file.writelines(json.dumps(record, separators=(",", ":")) + "\n" for record in records)


if __name__ == "__main__":
    warnings.simplefilter("error", fl.PipelineWarning)
    with tempfile.TemporaryDirectory() as temporary:
        write(Path(sys.argv[1]).resolve(), Path(temporary))
