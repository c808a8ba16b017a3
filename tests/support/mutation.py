"""Seeded mutations of bytes, ZIP members, JSON documents and query parameters."""

import copy
import io
import json
import re
import zipfile

from tests.support.calls import build_zip

_EXTREMES = (b"\0\0\0\0", b"\xff\xff\xff\xff", b"\xff\xff\xff\x7f", b"\x7f\xff\xff\xff", b"\0\0\xc0\x7f")
_WORDS = (b"0", b"-1", b"nan", b"inf", b"1e999", b"1e-320", b"9" * 30, b'"', b"", b"\0", b",", b"\n", b"=1+1")
_JSON_VALUES = (
    *(None, True, 0, -1, 1, 2, 0.5, 1e-320, 1e-30, 1e11, -1e49, 1e308, 2**31, 2**63, 10**400, float("nan")),
    *(
        "",
        " ",
        "0",
        "\0",
        "\ud800",
        "é" * 300,
        "a@0",
        "../a",
        "%",
        "*",
        "<b>",
        [],
        [[]],
        [None],
        {},
        {"": {}},
    ),
)


def mutate_bytes(data, rng):
    data = bytearray(data)
    # Binary bytes in text fail the first validation, so most mutations of text insert text.
    mutations = (0, 1, 6, 6, 6, 8) if data.isascii() and rng.random() < 0.8 else range(12)
    for _ in range(rng.choice((1, 1, 2, 5, 20))):
        if not data:
            break
        # Headers and archive directories are at the ends of a file, where most parser faults occur.
        near = rng.randrange(min(len(data), 400))
        at = rng.choice((near, len(data) - 1 - near, rng.randrange(len(data))))
        match rng.choice(mutations):
            case 0:
                del data[at:]
            case 1:
                del data[at : at + rng.randrange(1, 200)]
            case 2:
                data[at:at] = rng.choice((rng.randbytes(rng.randrange(1, 20)), data[at : at + 200]))
            case 3 | 4 | 5:
                data[at : at + 4] = rng.choice(_EXTREMES)
            case 6 | 7 if number := re.compile(rb"[\d.]+").search(data, at):
                data[number.start() : number.end()] = rng.choice(_WORDS)
            case _:
                data[at] ^= 1 << rng.randrange(8)
    return bytes(data)


def mutate_json(document, rng):
    """Return a copy of `document` in which a few values are replaced, deleted or repeated."""
    document = copy.deepcopy(document)
    for _ in range(rng.choice((1, 1, 1, 2, 4))):
        container = document
        while container:
            key = rng.choice([*container] if isinstance(container, dict) else range(len(container)))
            value = container[key]
            if value and isinstance(value, dict | list) and rng.random() < 0.85:
                container = value
                continue
            match rng.randrange(8):
                case 0:
                    del container[key]
                case 1 | 2 if isinstance(value, list):
                    container[key] = rng.choice((value * 2, value[:1], value[::-1], value[:1] * len(value)))
                case 1 | 2 | 3 | 4 if isinstance(value, str):
                    container[key] = mutate_bytes(value.encode(errors="replace"), rng).decode(
                        errors="replace"
                    )
                case 1 | 2 | 3 | 4 if isinstance(value, int | float) and abs(value) < 1e100:
                    container[key] = value * rng.choice((0, -1, 2, 10**3, 10**9, 1e-9))
                case _:
                    container[key] = copy.deepcopy(rng.choice(_JSON_VALUES))
            break
    return document


def mutate_query(parameters, rng):
    def format_value(value):
        return str(value).encode(errors="replace").decode()

    return [
        (name, format_value(value))
        for name, values in mutate_json(parameters, rng).items()
        for value in (values if isinstance(values, list) else [values])
    ]


def mutate_file(content, rng):
    """Mutate `content`. In a ZIP it is usually one member, since a wrong checksum ends the parsing early."""
    if not content.startswith(b"PK") or rng.random() < 0.3:
        return mutate_bytes(content, rng)
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    (name,) = rng.choices([*members], [len(member) ** 0.5 for member in members.values()])
    if name.endswith(".json"):
        return build_zip(members | {name: json.dumps(mutate_json(json.loads(members[name]), rng))})
    return build_zip(members | {name: mutate_bytes(members[name], rng)})
