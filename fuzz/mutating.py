"""Changes to bytes seldom leave valid JSON, so most of these mutations replace one value of it."""

import json
import random

import atheris

EXTREMES = [None, True, -1, 0, 1, 3, 64, 2**31, 2**40, 2**63, 2**80, 0.5, 1e999, "", "|O8", "<U1", "|V1", [], [0], {}]


def places_in(node):
    """Each (container, key) of a JSON value."""
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from places_in(node[key])


def mutate_json(data: bytes, max_size: int, seed: int, chances: list[int]) -> bytes:
    """Changes one of three parts that have NULs between them. Its number is drawn from `chances`."""
    rng, parts = random.Random(seed), data.split(b"\0", 2)
    which = min(rng.choice(chances), len(parts) - 1)
    try:
        value = [json.loads(parts[which])]
    except (ValueError, RecursionError):
        value = None
    if value is None or rng.random() < 0.2:
        parts[which] = atheris.Mutate(parts[which], len(parts[which]) + 16)
    else:
        places = list(places_in(value))
        container, key = rng.choice(places)
        others = [other[name] for other, name in places if name == key or rng.random() < 0.05]
        container[key] = json.loads(json.dumps(rng.choice(rng.choice([EXTREMES, others]))))
        parts[which] = json.dumps(value[0]).encode()
    return b"\0".join(parts)[:max_size]
