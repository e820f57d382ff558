"""Formats as users write them."""

import feedline as fl


class Fasta(fl.Format):
    def __init__(self, lower=False):
        self.lower = lower

    def read(self, file, block):
        with file.open() as lines:
            if block.start:
                lines.seek(block.start)
            name, bases, offset = None, [], block.start
            for line in lines:
                if line.startswith(b">"):
                    if name is not None:
                        yield self.record(name, bases)
                    if block.stop is not None and offset >= block.stop:
                        return
                    name, bases = line[1:].strip(), []
                else:
                    bases.append(line.strip())
                offset += len(line)
            if name is not None:
                yield self.record(name, bases)

    def record(self, name, bases):
        if not bases:
            return ValueError(f"{name} has no bases")
        return {"name": name.decode(), "bases": b"".join(bases).lower() if self.lower else b"".join(bases)}


class IndexedFasta(Fasta):
    def index(self, file):
        if file.is_compressed:
            return None
        starts, offset = [], 0
        with file.open() as lines:
            for line in lines:
                starts += [offset] * line.startswith(b">")
                offset += len(line)
        return [*starts, offset]
