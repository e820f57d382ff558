"""Finding all the damage in TFRecord files, and saving what is sound."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from feedline.cli.records.output import Output
from feedline.cli.records.reading import Advance, unwatched
from feedline.errors import DataLossError
from feedline.formats.tfrecord.format import TFRecordFormat
from feedline.storage.file import File
from feedline.storage.patterns import expand


@dataclass(frozen=True)
class Damage:
    record: int
    offset: int
    reason: str
    ends_file: bool  # Whether nothing after it can be read.


@dataclass
class Verdict:
    path: str
    sound_records: int = 0
    damage: list[Damage] = field(default_factory=list)


def verify(patterns: Sequence[str], salvage: Output | None = None, advance: Advance = unwatched) -> list[Verdict]:
    """Checks both checksums of every record, going on past damage. The sound records are copied to `salvage`.

    >>> verify(fl.io.write_tfrecords([b"a", b"b"], "data.tfrecord"))
    [Verdict(path='data.tfrecord', sound_records=2, damage=[])]
    """
    paths = expand(patterns)
    verdicts = [Verdict(path) for path in paths]
    sound = (batch for verdict in verdicts for batch in _sound_batches(verdict, advance))
    if salvage:
        salvage.check_free(paths, records=True)
        salvage.write_records(sound, paths)
    else:
        for _ in sound:
            pass
    return verdicts


def _sound_batches(verdict: Verdict, advance: Advance) -> Iterator[list[bytes]]:
    try:
        for block in TFRecordFormat().read(File(verdict.path)):
            if isinstance(block, DataLossError):
                verdict.damage.append(Damage(block.record, block.offset, block.reason, False))
            elif isinstance(block, Exception):
                raise block
            else:
                verdict.sound_records += len(block.chunk)
                advance(len(block.chunk))
                yield block.chunk.rows()
    except DataLossError as error:
        verdict.damage.append(Damage(error.record, error.offset, error.reason, True))
