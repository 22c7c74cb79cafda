"""isobrew's own reader of LMDBs, against the library that writes them."""

import os
import random
from pathlib import Path

import lmdb
import pytest
from support import UNDER_WINE

from isobrew.errors import InputError
from isobrew.frontends.caffe.data.databases import open_database

# Version 3 of the Python package brings LMDB 1.0 beside 0.9.
FORMATS = [{"lib_version": 0}, {"lib_version": 1}] if int(lmdb.__version__.split(".")[0]) >= 3 else [{}]
FILE = Path("db/data.mdb")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=FORMATS, ids=str)
def library(request):
    if UNDER_WINE and request.param.get("lib_version"):
        pytest.skip("LMDB 1.0 itself cannot make a database under Wine")
    with lmdb.open("db", map_size=1 << 24, sync=False, **request.param) as environment:
        yield environment


def fill(library, count, sizes, key_size=9):
    """In a mixed order and with deletions, so that pages are split, merged and used again."""
    generator = random.Random(0)
    for _ in range(3):
        keys = [generator.randbytes(generator.randint(1, key_size)) for _ in range(count // 2)]
        with library.begin(write=True) as change:
            for key in keys:
                change.put(key, generator.randbytes(generator.choice(sizes)))
        with library.begin(write=True) as change:
            for key in keys[::3]:
                change.delete(key)
    with library.begin() as transaction:
        return list(transaction.cursor())


def read(count):
    return open_database("db", "LMDB").read(0, count)


def test_every_position_has_the_record_that_the_library_gives(library):
    records = fill(library, 900, [0, 1, 700, 2030, 4080, 4081, 9000], key_size=511)
    assert library.stat()["depth"] >= 3 or library.stat()["psize"] > 4096
    database = open_database("db", "LMDB")
    assert database.length == len(records)
    assert database.read(0, 2 * len(records)) == records * 2
    for position in range(0, len(records), 7):
        assert database.read(position, 1) == [records[position]]


def test_a_file_may_end_before_its_last_page_number(library):
    for number in range(40):
        with library.begin(write=True) as change:
            change.put(b"%02d" % number, bytes(3000))
        with library.begin(write=True) as change:
            change.put(b"large", bytes(200_000 + 30_000 * number))
            change.delete(b"large")
        if FILE.stat().st_size < (library.info()["last_pgno"] + 1) * library.stat()["psize"]:
            break
    else:
        pytest.skip("here the file has the size of the whole map")
    assert read(number + 1) == [(b"%02d" % k, bytes(3000)) for k in range(number + 1)]


def test_a_lost_page_is_an_error_or_was_not_in_use(library):
    size = library.stat()["psize"]
    records, pages = fill(library, 60, [size // 9, size - 100]), library.info()["last_pgno"] + 1
    in_use = sum(library.stat()[f"{kind}_pages"] for kind in ("branch", "leaf", "overflow")) + 2
    library.close()
    sound = FILE.read_bytes()[: pages * size]

    def is_refused(content):
        FILE.write_bytes(content)
        try:
            assert read(len(records)) == records
        except InputError:
            return True
        return False

    for filler in bytes(size), b"\xff" * size, sound[-size:][::-1]:
        spoilt = (sound[: page * size] + filler + sound[(page + 1) * size :] for page in range(pages))
        assert sum(map(is_refused, spoilt)) == in_use
    assert sum(is_refused(sound[:length]) for length in range(0, len(sound), size)) >= in_use


def test_stray_bytes_raise_nothing_but_an_input_error(library):
    size, generator = library.stat()["psize"], random.Random(0)
    count, pages = len(fill(library, 30, [400, 5000])), library.info()["last_pgno"] + 1
    library.close()
    sound, refused = FILE.read_bytes()[: pages * size], 0
    for _ in range(300):
        content = bytearray(sound)
        for _ in range(10):
            content[generator.randrange(pages) * size + generator.randrange(-60, 160)] = generator.randrange(256)
        FILE.write_bytes(content)
        try:
            assert len(read(count)) == count
        except InputError:
            refused += 1
    assert refused


def test_a_change_under_a_reader_is_an_error_and_a_new_reader_sees_it(library):
    records = fill(library, 10, [5])
    database = open_database("db", "LMDB")
    with library.begin(write=True) as change:
        change.put(b"\0", b"new")
    with pytest.raises(InputError, match="has changed"):
        database.read(0, 1)
    assert read(2) == [(b"\0", b"new"), records[0]]


def test_a_file_cut_under_a_reader_is_an_error(library):
    count, size = len(fill(library, 10, [5])), library.stat()["psize"]
    library.close()
    database = open_database("db", "LMDB")
    os.truncate(FILE, 2 * size)
    with pytest.raises(InputError, match="truncated"):
        database.read(0, count)


def test_reading_without_pread_as_on_windows(library, monkeypatch):
    monkeypatch.delattr(os, "pread", raising=False)
    records = fill(library, 30, [5, 9000])
    assert read(len(records)) == records
