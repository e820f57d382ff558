"""What every command owes its user: exit statuses, one-line errors, a safe terminal, and files left alone."""

import glob
import os
import pty
import signal
import subprocess
import sys
import threading
from contextlib import suppress

import numpy as np
import pytest

import feedline as fl
from feedline._native.framing import frame
from feedline.storage.patterns import expand
from tests.cli.inputs import PEOPLE, encoded, folder_contents, write
from tests.record_files import flipped
from tests.support import eventually, start_script, write_numbers

COMMAND = [sys.executable, "-m", "feedline"]
HOSTILE = "\x1b[31m\x9b2J\x07\r\u202e[bold red]x[/oops]"


@pytest.fixture
def inputs(feedline):
    write("people.csv", PEOPLE)
    write("late.csv", "n\n" + "1\n" * 20 + "many\n")
    write("latin.csv", PEOPLE.encode("cp1252"))
    write("mixed.jsonl", '{"x": 1}\n{"x": "one"}\n')
    write("broken.jsonl", '{"x": 1}\n{"x": \n')
    write("pets/cat/1.png", "no image")
    write("damaged", flipped(frame([b"one", b"two"]), -1))
    for name in "taken", "taken.png", "taken.jsonl", "set-00000-of-00007", "junk.parquet", "junk.npz", "junk.tar":
        write(name, "precious " * 100)
    np.savez("odd.npz", huge=[1e300], two=[1, 2], objects=np.array([{}]))
    fl.io.write_tfrecords([{"image": encoded(np.zeros((2, 2)))}], "data")
    write_numbers("plain", range(3))


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("recount data", 2, "No such command"),
        ("count", 2, "Missing argument"),
        ("count data --fast", 2, "feedline count --help"),
        ("count absent", 2, "There is no file 'absent'"),
        ("count data@0", 2, "shards"),
        ("inspect pets", 2, "is a folder"),
        ("head data -n -1", 2, "--records"),
        ("head data --images sheet.jpg", 2, "PNG"),
        ("head data --images taken.png", 2, "--overwrite"),
        ("verify data --compression gzip", 2, "--salvage"),
        ("verify damaged --salvage taken", 2, "--overwrite"),
        ("verify damaged --salvage damaged --overwrite", 2, "is an input"),
        ("convert people.csv", 2, "Name the output"),
        ("convert people.csv taken", 2, "--overwrite"),
        ("convert data taken.jsonl", 2, "--overwrite"),
        ("convert people.csv set --shards 2", 2, "set-00000-of-00007 exists"),
        ("convert data ./data --overwrite", 2, "is an input"),
        ("convert data out.jsonl.zst", 2, "read but not written"),
        ("count data --from yaml", 2, "--from takes tfrecord, csv"),
        ("count people.csv --compression-type GZIP", 2, "--compression-type does not apply to csv"),
        ("index pets", 2, "Images need no index"),
        ("index data people.csv", 2, "of one kind"),
        ("convert people.csv pets", 2, "is a folder"),
        ("convert people.csv out.parquet", 2, "Cannot convert csv to parquet"),
        ("convert people.csv data out", 2, "of one kind"),
        ("convert people.csv nowhere://out", 2, "nowhere"),
        ("convert people.csv out@2 --shards 3", 2, "without --shards"),
        ("convert people.csv out --shards 2 --shard-size 1MB", 2, "not both"),
        ("convert people.csv out --shard-size big", 2, "200MB"),
        ("convert people.csv out --seed 1", 2, "--shuffle"),
        ("convert people.csv out --columns nme", 2, "'nme', which --columns names"),
        ("convert people.csv out --fill age=old", 2, "--fill gives 'old'"),
        ("convert people.csv out --dtype age=number", 2, "'number'"),
        ("convert people.csv out --raw name", 2, "no column of numbers"),
        ("convert people.csv out --encoding hex", 2, "not a text encoding"),
        ("convert mixed.jsonl out --encoding hex", 2, "not a text encoding"),
        ("convert data out --delimiter ';'", 2, "--delimiter does not apply"),
        ("convert data out.jsonl --shuffle", 2, "only for TFRecord"),
        ("size mixed.jsonl --columns y", 2, "no column 'y'"),
        ("inspect people.csv", 1, "`feedline convert` reads it"),
        ("inspect damaged", 1, "`feedline verify` lists all damage"),
        ("head plain --images sheet.png", 1, "no encoded image"),
        ("size damaged", 1, "record 1"),
        ("convert damaged out@2", 1, "record 1"),
        ("convert plain out.parquet", 1, "convert to JSON Lines"),
        ("convert late.csv out", 1, "line 22, column 'n': 'many' is not a number, but the column is int64. Pass --dt"),
        ("convert latin.csv out", 1, "Pass --encoding with"),
        ("convert mixed.jsonl out", 1, "line 2: 'x' is text in one place and a number in another. Pass --dtype 'x=s"),
        ("convert broken.jsonl out", 1, "broken.jsonl, line 2: this is not valid JSON"),
        ("convert pets out", 1, "1.png is not an image"),
        ("convert odd.npz out --columns huge", 1, "beyond float32"),
        ("convert odd.npz out --columns huge,two", 1, "differ in length"),
        ("convert odd.npz out --columns objects", 1, "pickled"),
        *((f"convert junk.{kind} out", 1, f"junk.{kind}") for kind in ("parquet", "npz", "tar")),
    ],
)
def test_a_mistake_gets_one_line_and_changes_no_file(feedline, inputs, line, status, words):
    before = folder_contents()
    outcome = feedline.attempt(line)
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (status, "", 1)
    assert outcome.err.startswith("feedline: error: ")
    assert words in outcome.err
    assert folder_contents() == before


def test_help_and_version(feedline):
    assert feedline("--version") == f"feedline {fl.__version__}\n"
    assert feedline.attempt("").status == 2
    for command in "inspect", "head", "count", "index", "verify", "size", "convert", "profile":
        assert command in feedline("--help")
        assert "--json" in feedline(f"{command} --help")


@pytest.mark.parametrize("flag", ["", "--json"])
@pytest.mark.parametrize("line", ["inspect data", "head data", "verify 'bad*'", "count 'bad*'", "size rows.jsonl"])
def test_text_from_a_file_stays_text(feedline, line, flag):
    fl.io.write_tfrecords([{HOSTILE: HOSTILE, HOSTILE + "2": 0.1}], "data")
    feedline("convert data rows.jsonl")
    write("bad" + HOSTILE.replace("/", ""), "no records")
    _, out, err = feedline.attempt(f"{line} {flag}")
    assert "[bold red]x[" in out + err
    assert (out + err).replace("\n", "").isprintable()


def test_a_terminal_gets_a_progress_bar_and_no_codes_from_the_file(feedline):
    fl.io.write_tfrecords([{HOSTILE: 1}], "data")
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "200"}
    with subprocess.Popen([*COMMAND, "inspect", "data"], stdout=terminal, stderr=terminal, env=environment) as process:
        os.close(terminal)
        shown = b""
        with open(screen, "rb", 0) as output, suppress(OSError):  # A terminal ends with an error.
            while part := output.read(4096):
                shown += part
    assert process.returncode == 0
    assert b"Inspecting" in shown
    assert rb"\x1b[31m\x9b2J\x07\r\u202e[bold red]x[/oops]  int64" in shown
    assert b"\x07" not in shown


@pytest.mark.parametrize("arguments", [["head", "data", "-n", "500"], ["count", "data"]])
def test_a_closed_pipe_is_quiet(feedline, arguments):
    write_numbers("data", range(500))
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as pipe:
        run = subprocess.run([*COMMAND, *arguments], stdout=pipe, stderr=subprocess.PIPE)
    assert (run.returncode, run.stderr) == (128 + signal.SIGPIPE, b"")


def test_input_from_a_pipe(feedline):
    os.mkfifo("pipe")
    assert "Save it first" in feedline.attempt("convert pipe out").err
    feeder = threading.Thread(target=write, args=("pipe", frame([b"a", b"b"])))
    feeder.start()
    assert feedline("count pipe") == "2\n"
    feeder.join()


# The real command, held up once two of its shards are written and before the third is.
STALLED = """
    import signal
    from feedline.cli import main
    from feedline.cli.records import output

    def stalling(path, options, shard=output.Shard):
        if "00002-of" in path:
            open("stalled", "w").close()
            time.sleep(300)
        return shard(path, options)

    output.Shard = stalling
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
    main()
"""


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_conversion_leaves_no_shard_and_keeps_the_old_ones(feedline, tmp_path, ending):
    write_numbers("data", range(100))
    earlier = write_numbers("out", range(5), num_shards=2)
    with start_script(tmp_path, STALLED, "convert", "data", "out@4", "--overwrite") as process:
        try:
            eventually(lambda: os.path.exists("stalled") or process.poll() is not None)
        finally:
            process.send_signal(ending)
        assert process.communicate() == ("", "")
    assert process.returncode == (-ending if ending == signal.SIGKILL else 128 + ending)
    assert sorted(glob.glob("*out*")) == expand("*out*") == earlier
    assert bool(glob.glob(".*")) == (ending == signal.SIGKILL)
    assert feedline.json("convert data out@4 --overwrite")["records"] == 100
    assert glob.glob(".*") == []


def test_shards_are_withdrawn_if_the_last_cannot_be_published(feedline, monkeypatch):
    def failing(source, target, replace=os.replace):
        if target.endswith("out-00002-of-00003"):
            raise OSError("the disk is gone")
        replace(source, target)

    write_numbers("data", range(10))
    monkeypatch.setattr(os, "replace", failing)
    assert feedline.attempt("convert data out@3").status == 1
    assert os.listdir() == ["data"]
