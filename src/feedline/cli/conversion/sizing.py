"""How large an input would be as TFRecord, and how fast to read, from a sample that is really written and read."""

from __future__ import annotations

import os
import tempfile
from dataclasses import dataclass, field
from time import thread_time

from feedline._native import framing
from feedline.cli.conversion.importer import Importer
from feedline.cli.records.reading import Advance, framed_bytes, read_batches, unwatched
from feedline.cli.records.survey import Survey
from feedline.formats.tfrecord.writer import TFRecordWriter

SAMPLE_BYTES = 64 << 20
# Of a larger input with many files, only some files are read.
_SCAN_BYTES = 1 << 30
_FEWEST_FILES = 16
_SURVEYED_RECORDS = 2000
# GZIP costs random access and CPU, so it must save this share of the bytes.
_WORTHWHILE_SAVING = 0.25


@dataclass(frozen=True)
class Form:
    """One way to store the data. The speed is per second of CPU time, and for TFRecord leaves out parsing."""

    name: str
    bytes: int
    records_per_second: float


@dataclass(frozen=True)
class Sizing:
    kind: str
    records: int
    sampled_records: int
    forms: list[Form]  # The original, then plain, GZIP and ZLIB.
    parts: dict[str, int]  # The bytes of the plain form: payload, keys, protobuf and framing.
    compression: str  # "GZIP" or "none".
    recommendation: str
    notes: list[str]


@dataclass
class _Sample:
    """Every n-th portion of an input, with the totals that scale the sample up to the whole input."""

    batches: list[tuple[int, list[bytes]]] = field(default_factory=list)  # With the weight of each.
    rows: int = 0
    weight: int = 0
    seconds_per_row: float = 0.0


def measure(importer: Importer, sample_bytes: int = SAMPLE_BYTES, advance: Advance = unwatched) -> Sizing:
    """Converts at most `sample_bytes` from all over the input. If that is all of it, the sizes are exact.

    >>> from feedline.cli.conversion.choosing import importer_of
    >>> from feedline.cli.inputs import open_input
    >>> np.savez("data.npz", x=np.zeros((100, 50), np.float32))
    >>> with open_input(["data.npz"]) as found:
    ...     measure(importer_of(found)).compression
    'GZIP'
    """
    original = sum(importer.sizes)
    if original <= sample_bytes:
        importer.prepare(unwatched)
    step = max(1, min(original // _SCAN_BYTES, len(importer.paths) // _FEWEST_FILES)) if importer.reads_to_sample else 1
    sample = _draw(importer, importer.paths[::step], sample_bytes, advance)
    records = [record for _, batch in sample.batches for record in batch]
    unread = original / (sum(importer.sizes[::step]) or 1) if step > 1 else 1
    scale = unread * sample.weight / (sum(weight for weight, _ in sample.batches) or 1) if records else 1
    forms = [Form("original", original, 1 / sample.seconds_per_row if records else 0.0)]
    with tempfile.TemporaryDirectory() as folder:
        for compression in "", "GZIP", "ZLIB":
            path = os.path.join(folder, "sample")
            with TFRecordWriter(path, compression) as writer:
                for _, batch in sample.batches:
                    writer.write_many(batch)
            speed = len(records) / min(_seconds_to_read(path) for _ in range(3))
            forms.append(Form(compression or "plain", round(os.path.getsize(path) * scale), speed))
    if records:
        importer.encoder.check_raw_was_used()
    total = round(sample.rows * unread)
    parts = _parts(records, forms[1].bytes, total)
    advice = _advice(importer.input.kind, forms, parts)
    return Sizing(importer.input.kind, total, len(records), forms, parts, *advice, importer.encoder.notes())


def _draw(importer: Importer, paths: list[str], budget: int, advance: Advance) -> _Sample:
    sample, stride, held = _Sample(), 1, 0
    scanning = loading = 0.0
    loaded = 0
    mark = thread_time()
    for number, portion in enumerate(importer.portions_to_sample(paths)):
        scanning += thread_time() - mark
        sample.rows += portion.rows
        sample.weight += portion.weight
        if number % stride == 0:
            mark = thread_time()
            content = portion.load()
            loading, loaded = loading + thread_time() - mark, loaded + portion.rows
            sample.batches.append((portion.weight, importer.encode(content)))
            held += framed_bytes(sample.batches[-1][1])
            if held > budget and len(sample.batches) > 1:
                sample.batches, stride = sample.batches[::2], 2 * stride
                held = sum(framed_bytes(batch) for _, batch in sample.batches)
        advance(portion.rows)
        mark = thread_time()
    sample.seconds_per_row = max(scanning / (sample.rows or 1) + loading / (loaded or 1), 1e-12)
    return sample


def _seconds_to_read(path: str) -> float:
    start = thread_time()
    for _ in read_batches([path]):
        pass
    return max(thread_time() - start, 1e-9)


def _parts(records: list[bytes], plain: int, count: int) -> dict[str, int]:
    survey = Survey()
    # An odd step samples both kinds if two kinds of record alternate.
    survey.add(records[:: len(records) // _SURVEYED_RECORDS | 1])
    features = [*survey.features.values(), *survey.feature_lists.values()]
    frames = min(plain, count * framing.OVERHEAD)
    scale = (plain - frames) / (survey.record_bytes or 1)
    payload = round(scale * (survey.other_bytes + sum(feature.payload_bytes for feature in features)))
    keys = round(scale * sum(feature.key_bytes for feature in features))
    return {"payload": payload, "keys": keys, "protobuf": plain - frames - payload - keys, "framing": frames}


def _advice(kind: str, forms: list[Form], parts: dict[str, int]) -> tuple[str, str]:
    original, plain, gzip = forms[:3]
    if not plain.bytes:
        return "none", "There are no records."
    saving = 1 - gzip.bytes / plain.bytes
    worthwhile = saving >= _WORTHWHILE_SAVING
    if worthwhile:
        # The speed of storage at which inflating takes as long as fetching the bytes that it saves.
        extra_seconds = max(1 / gzip.records_per_second - 1 / plain.records_per_second, 1e-12)
        saved_bytes = (plain.bytes - gzip.bytes) * framing.OVERHEAD / parts["framing"]
        text = (
            f"Use GZIP: it saves {saving:.0%}, and is the faster to read from storage slower than about "
            f"{saved_bytes / extra_seconds / 1e6:,.0f} MB/s. Stay plain if you need records by index."
        )
    else:
        gain = f"saves only {saving:.0%}" if saving >= 0.005 else "saves nothing"
        text = f"Do not compress: GZIP {gain}, takes more CPU to read, and rules out reading by index."
    ratio = (gzip if worthwhile else plain).bytes / original.bytes
    if kind == "tfrecord" and worthwhile and ratio > 1 - _WORTHWHILE_SAVING:
        text += " These files are compressed already, so leave them as they are."
    else:
        text += f" The result is {ratio:.2f} times the original's size."
    if parts["keys"] > parts["payload"]:
        text += " Names take more room than values: shorter names, or one list for many columns, would shrink it."
    return "GZIP" if worthwhile else "none", text
