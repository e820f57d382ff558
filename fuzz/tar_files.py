"""Tar shards give the files that Python's `tarfile` finds in them, however they are read."""

import io
import tarfile

from reading import BAD, read_every_way, run

from feedline.formats.tar import format, links, members, samples


def with_checksums(content):
    """So that mutations get past them."""
    blocks = [content[at : at + 512] for at in range(0, len(content), 512)]
    for number, block in enumerate(blocks):
        if block[257:262] == b"ustar":
            blocks[number] = block[:148] + b"%06o\0 " % (sum(block[:148] + block[156:]) + 256) + block[156:]
    return b"".join(blocks)


def python_files(content):
    """The name and content of each file and link, or `None` if `tarfile` cannot be the judge."""
    try:
        with tarfile.open(fileobj=io.BytesIO(content), mode="r:", encoding="utf-8") as archive:
            listed = archive.getmembers()
            if any(content[archive.offset :]) or archive.pax_headers:  # feedline ignores global headers.
                return None
            if not all(_is_plain(member, content) for member in listed):
                return None
            files = [member for member in listed if member.isreg() or member.islnk() or member.issym()]
            return [(member.name, archive.extractfile(member).read()) for member in files]
    except (tarfile.TarError, AttributeError, KeyError, OverflowError, RecursionError, ValueError):
        return None


def _is_plain(member, content):
    """`tarfile` takes GNU's times for a prefix of the name, and settles rival or empty names in its own way."""
    header = content[member.offset_data - 512 : member.offset_data]
    kinds = [content[at + 156] for at in range(member.offset, member.offset_data - 512, 512) if content[at + 257]]
    if member.pax_headers.get("path", "x")[-1:] in ("", "/") or member.pax_headers.get("linkpath") == "":
        return False
    return (not header[345] or header[257:263] == b"ustar\0") and len(kinds) < 2 + (kinds[:1] == [ord("K")])


def check(folder, content, choice, way):
    path, content = folder / "shard.tar", with_checksums(content) if choice % 8 else content
    path.write_bytes(content)
    found = read_every_way(format.TarFormat(), path, way)
    if BAD in found or (files := python_files(content)) is None:
        return
    expected = []
    for name, data in files:
        if (parts := samples._KEY_AND_EXTENSION.match(name)) and not samples._OF_MACOS.search(name):
            if not expected or expected[-1]["__key__"] != parts[1]:
                expected.append({"__key__": parts[1]})
            expected[-1][parts[2].lower()] = data
    assert found == expected, f"{found!r} is not {expected!r}"


if __name__ == "__main__":
    run(check, [format, links, members, samples])
