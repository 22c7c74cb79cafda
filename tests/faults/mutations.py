"""Ways to spoil a message, a file's bytes or text, an HDF5 file and JSON."""

import math
import re
from pathlib import Path

import numpy as np
from click.testing import CliRunner
from google.protobuf.descriptor import FieldDescriptor as Field

import isobrew
from isobrew.cli import main

# Sizes are small or absurd. Those between are valid models that merely take long.
WHOLE = [0, 0, 1, 2, 3, 5, 33, -1, -2, -5, 2**30, 2**31 - 1, -(2**31), 2**31, 2**32 - 1, 2**32 + 2, 2**63 - 1, -(2**63)]
REAL = [0.0, -0.0, 1.0, -1.0, 0.5, 2.5, 1e-45, 1e-20, 2.0**31, 1e30, -1e30, 3.4e38, math.inf, -math.inf, math.nan]
WORDS = ["", "x0", "y0", ".", "a/b", "é\n", "\0", "gaussian", "xavier", "msra", "bilinear", "uniform", "poly", "Adam"]
TOKENS = [
    *map(str, WHOLE + REAL),
    *("1e999", "9" * 50, "9" * 5000, "1,5", "1_0", "0x1", "+", "²", "٣", "x" * 5000, "", ".", "a/b", "\0", "\\"),
    *("\t", "\r", "\n", "\x0c", "\u2028", "\ufeff", "\udcff", "\\ud800", '"', "#", "null", "true", "[]", "{}"),
    *("&e;", "&#0;", "<a/>", "<!--", "<![CDATA[", '<!DOCTYPE a [<!ENTITY e "&e;">]>', '<!DOCTYPE a SYSTEM "map">'),
]
RUNS = [" ", "\t", "\n", "1", " 1", "a ", ".a ", "- ", "#", "[", '{"a":', "<a>", "a {", '"', "<?xml"]
RANGES = {
    Field.CPPTYPE_INT32: range(-(2**31), 2**31),
    Field.CPPTYPE_UINT32: range(2**32),
    Field.CPPTYPE_INT64: range(-(2**63), 2**63),
    Field.CPPTYPE_UINT64: range(2**64),
}


def _extreme(rng, field):
    if field.cpp_type in RANGES:
        return rng.choice([number for number in WHOLE if number in RANGES[field.cpp_type]])
    if field.enum_type:
        return rng.choice(field.enum_type.values).number
    if field.type == Field.TYPE_BYTES:
        return rng.choice(WORDS).encode()
    return rng.choice({Field.TYPE_BOOL: [False, True], Field.TYPE_STRING: WORDS}.get(field.type, REAL))


def mutate_message(rng, message, spare=(), present=0.4):
    """Changes one field at any depth. With the chance `present`, it is one that the message has already."""
    fields = [field for field, _ in message.ListFields() if field.name not in spare]
    if not fields or rng.random() > present:
        fields = [field for field in message.DESCRIPTOR.fields if field.name not in spare]
    field = rng.choice(fields)
    held, roll = getattr(message, field.name), rng.random()
    if roll < 0.05:
        message.ClearField(field.name)
    elif not hasattr(held, "extend"):
        if field.message_type:
            mutate_message(rng, held, spare, present)
        else:
            setattr(message, field.name, _extreme(rng, field))
    elif held and roll < 0.15:
        del held[rng.randrange(len(held))]
    elif held and roll < 0.25:
        held.append(rng.choice(held))
    elif field.message_type:
        mutate_message(rng, rng.choice(held) if held else held.add(), spare, present)
    elif held and roll < 0.9:
        held[rng.randrange(len(held))] = _extreme(rng, field)
    else:
        held.append(_extreme(rng, field))


def mutate_bytes(rng, content):
    content = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        at, length = rng.randrange(len(content) + 1), rng.choice([1, 1, 2, 8, 50])
        other = rng.randrange(len(content) + 1)
        inserts = [b"", b"\xff\xff\xff\xff\x0f", b"\0" * length, b"{" * length, content[other : other + length]]
        if (roll := rng.random()) < 0.05:
            del content[at:]
        elif roll < 0.6:
            content[at : at + 1] = rng.randbytes(1)
        else:
            content[at : at + rng.choice([0, length])] = rng.choice(inserts)
    return bytes(content)


def mutate_text(rng, content):
    """Changes a word, a sign or a line, or puts in a long run, on which a parser may recurse or backtrack."""
    for _ in range(rng.choice([1, 1, 2])):
        roll = rng.random()
        pieces = list(re.finditer(rb"[-.\d]+" if roll < 0.4 else rb"[-.\w]+|\W" if roll < 0.85 else rb".*\n", content))
        start, end = rng.choice(pieces).span() if pieces else (0, 0)
        if roll < 0.7:
            new = rng.choice(TOKENS).encode(errors="surrogateescape")
        elif roll < 0.85:
            new = rng.choice(RUNS).encode() * rng.choice([2000, 30_000, 200_000]) + content[start:end]
        else:
            new = content[start:end] * rng.choice([0, 2, 400])
        content = content[:start] + new + content[end:]
    return content


def spoil_bytes(rng, path):
    Path(path).write_bytes(mutate_bytes(rng, Path(path).read_bytes()))


def spoil_text(rng, path):
    Path(path).write_bytes((mutate_text if rng.random() < 0.85 else mutate_bytes)(rng, Path(path).read_bytes()))


def odd_array(rng):
    shape = rng.choice([(), (0,), (1,), (3,), (2, 2), (1, 0, 2)])
    return np.full(shape, rng.choice([*REAL, -7, 2**62])).astype(rng.choice(["f4", "f8", "i8", "u1", "c8", "S3", "?"]))


def mutate_hdf5(rng, path):
    """Puts something else in the place of one group or dataset."""
    import h5py

    with h5py.File(path, "r+") as file:
        names = []
        file.visit(names.append)
        del file[name := rng.choice(names)]
        match rng.randrange(9):
            case 0:
                file.create_dataset(name, rng.choice([(2**40,), (2**20, 2**20), (2**29,)]), "f4", chunks=True)
            case 1:
                file[name] = rng.choice([file["/"], h5py.SoftLink(f"/{name}"), h5py.SoftLink("/nowhere")])
            case 2:
                file.create_group(name).attrs["name"] = odd_array(rng)
            case 3:
                file[name] = rng.choice([h5py.Empty("f4"), np.dtype("f4"), "text", np.zeros(2, "f4,i4")])
            case 4:
                pass
            case _:
                file[name] = odd_array(rng)


def mutate_json(rng, record):
    key = rng.choice(list(record) if isinstance(record, dict) else range(len(record)))
    if record[key] and isinstance(record[key], dict | list) and rng.random() < 0.8:
        mutate_json(rng, record[key])
    elif rng.random() < 0.2:
        del record[key]
    else:
        record[key] = rng.choice([*WHOLE, *WORDS, 10**40, 0.5, None, True, [], {}, [[]], "\ud800", "x" * 5000])


def command(*arguments):
    """An exception that would have been a traceback is a fault."""
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    if "Error: " in result.stderr:
        raise isobrew.Error(result.stderr)
