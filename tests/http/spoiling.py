"""Seeded ways to spoil a good message."""

import copy
import gzip
import json
import zlib
from functools import cache

JUNK = [
    *(None, True, False, 0, -1, 1.5, 2**63, -(2**70), 1e308, "", "x", "\0", "\ud800", "é" * 300),
    *("'; DROP TABLE items; --", "%s {0} $1 $$", "insert", "delete", "items", "shop", 8),
    *([], [[]], [None], ["id", "id"], [1, 2], {}, {"": None}, {"shop": 8}, {"id": 2}),
    *({"$ls.int": "0x" + "f" * 5000}, {"$ls.float": "nan"}, {"$ls.decimal": "1E+999999999"}),
    *({"$ls.decimal": "sNaN"}, {"$ls.bytes": "!"}, {"$ls.str": "AA=="}, {"$ls.uuid": 1}),
    *({"$ls.tuple": []}, {"$ls.tuple": [1, [2]]}, {"$ls.set": [[]]}, {"$ls.dict": [[1, 2]]}),
    *({"$ls.missing": 1}, {"$ls.timedelta": [10**12, 0, 0]}, {"$ls.date": "0000-00-00"}),
    {"$ls.instant": ["", "2026-01-01T00:00:00", 0, "No/Such_Zone"]},
    {"$ls.instant": ["", "2026-01-01T00:00:00", 0, "Europe"]},
]


def _places(value):
    """Each (container, index or name) in a JSON value."""
    if isinstance(value, dict | list):
        for step in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, step
            yield from _places(value[step])


def spoil(random, message, junk=JUNK):
    """The message with one part replaced, dropped, doubled or renamed."""
    message = copy.deepcopy(message)
    container, step = random.choice(list(_places(message)))
    way = random.random()
    if way < 0.75:
        container[step] = random.choice(junk)
    elif way < 0.88:
        del container[step]
    elif isinstance(container, list):
        container.append(container[step])
    else:
        name = random.choice([each for each in junk if isinstance(each, str)])
        container[name] = container.pop(step)
    return message


def spoil_text(random, message):
    """Its JSON: of a spoilt message, or cut short, or with a wrong byte, or nested deeply."""
    way = random.random()
    if way < 0.8:
        return json.dumps(spoil(random, message)).encode()
    if way < 0.85:
        opening, closing = random.choice([(b"[", b"]"), (b'{"a":', b"}")])
        depth = random.choice([150, 900, 50_000])
        text = json.dumps(spoil(random, message, junk=["DEEP"])).encode()
        return text.replace(b'"DEEP"', opening * depth + b"0" + closing * depth)
    text = json.dumps(message).encode()
    at = random.randrange(len(text))
    return text[:at] if way < 0.9 else text[:at] + random.randbytes(1) + text[at + 1 :]


@cache
def gzip_bomb(mebibytes):
    """Spaces, of which a thousand take a byte. One block is repeated, so it is quick to make."""
    packer = zlib.compressobj(9, wbits=-15)
    block = packer.compress(b" " * 2**20) + packer.flush(zlib.Z_FULL_FLUSH)
    return gzip.compress(b"")[:10] + block * mebibytes
