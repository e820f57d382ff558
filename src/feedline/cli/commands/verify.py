"""`feedline verify`."""

from dataclasses import asdict
from typing import Annotated

from typer import Exit, Option

from feedline.cli.errors import UsageError
from feedline.cli.failures import BAD_DATA, in_command_terms
from feedline.cli.options import AsJson, CompressionOption, Files, Overwrite
from feedline.cli.records import verification
from feedline.cli.records.output import Output
from feedline.cli.terminal import counted, progress, say, say_json


def verify(
    files: Files,
    salvage: Annotated[str | None, Option(metavar="OUT", help="Copy the sound records to this file.")] = None,
    compression: CompressionOption = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Check every record's checksums, and list all damage. Exits with 1 if there is any."""
    if compression and salvage is None:
        raise UsageError("--compression is for the output of --salvage. That of the input is found from its content.")
    output = None if salvage is None else Output(salvage, compression, overwrite=overwrite)
    with progress("Verifying") as advance:
        verdicts = verification.verify(files, output, advance)
    sound = sum(verdict.sound_records for verdict in verdicts)
    faults = [(verdict.path, damage) for verdict in verdicts for damage in verdict.damage]
    if as_json:
        say_json({"ok": not faults, "sound_records": sound, "salvage": salvage, "files": list(map(asdict, verdicts))})
    else:
        for path, damage in faults:
            reason = in_command_terms(damage.reason).rstrip(".")
            ending = " Nothing after it can be read." if damage.ends_file else ""
            say(f"{path}, record {damage.record:,} at offset {damage.offset:,}: {reason}.{ending}")
        found = f"damage in {counted(len(faults), 'place')}" if faults else "no damage"
        say(f"{counted(sound, 'sound record')} in {counted(len(verdicts), 'file')}, and {found}.")
        if output:
            say(f"Copied the sound records to {output.path}.")
        elif faults and sound:
            say("--salvage OUT copies the sound records.")
    if faults:
        raise Exit(BAD_DATA)
