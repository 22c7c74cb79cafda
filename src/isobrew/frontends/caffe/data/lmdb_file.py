"""Reads the B+ tree in an LMDB's data.mdb, in the 64-bit formats of LMDB 0.9 and 1.0.

The library maps the file and trusts it, so a page of zeros or a missing one ends the process. Here each page is read
and checked, which also needs no lock file, and works in a forked child and beside a script's own handle.
"""

import bisect
import operator
import os
import struct
import threading
import weakref
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from isobrew.errors import InputError

MAGIC = struct.pack("<I", 0xBEEFC0DE)
HEADER_BYTES = {1: 16, 3: 24}  # of a page, by the format's version
BRANCH, LEAF, OVERFLOW, META = 1, 2, 4, 8  # kinds of page
IS_ELSEWHERE = 1  # of a node whose value is in overflow pages
HAS_DUPLICATES, SORTS_FROM_THE_END = 4, 2 | 8  # of a tree; the latter has reversed or integer keys
MAX_DEPTH = 32
LEAVES_KEPT = 64  # a batch passes over the same ones to find its start and to read
_META = struct.Struct("<4sI16xI44x4xHH24xQQQQ")
_NODE = struct.Struct("<IHH")  # the value's size and flags, or a child's number in two parts; the key's size


class DamageError(Exception):
    """The file is not as LMDB would have left it."""


class _Meta(NamedTuple):
    magic: bytes
    version: int
    page_size: int
    flags: int
    depth: int
    entries: int
    root: int
    last_page: int
    transaction: int


class _Page(NamedTuple):
    content: bytes
    keys: list[bytes]
    nodes: list[tuple[int, int, int]]  # the first two fields of each, and where its value starts


class LmdbFile:
    def __init__(self, path: str) -> None:
        self._descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
        weakref.finalize(self, os.close, self._descriptor).atexit = False  # threads may read until the very end
        self._size = os.fstat(self._descriptor).st_size
        self._seeking = threading.Lock()
        self._parsed: dict[int, dict[int, _Page]] = {BRANCH: {}, LEAF: {}}
        start = self._read(0, max(HEADER_BYTES.values()) + _META.size)
        self._header = start.find(MAGIC, min(HEADER_BYTES.values()))
        first = _Meta(*_META.unpack_from(start, self._header)) if self._header in HEADER_BYTES.values() else None
        if not first or HEADER_BYTES.get(first.version) != self._header or first.page_size.bit_count() != 1:
            raise DamageError("its first page is damaged, or is not that of a 64-bit LMDB 0.9 or 1.0")
        self._page_size = first.page_size
        self._stamp = self._read_stamp()
        self._meta = meta = self._latest_meta()
        if meta.depth > MAX_DEPTH or bool(meta.depth) != bool(meta.entries):
            raise DamageError("its header is damaged")
        if meta.flags & HAS_DUPLICATES:
            raise DamageError("it allows several records for one key (dupsort), which is not supported")
        self.length = meta.entries
        self._order = (lambda key: key[::-1]) if meta.flags & SORTS_FROM_THE_END else bytes
        self._require_all_pages()

    def has_changed(self) -> bool:
        try:
            return self._read_stamp() != self._stamp
        except (DamageError, OSError):
            return True

    def scan(self, key: bytes, values: bool) -> Iterator[bytes | tuple[bytes, bytes]]:
        """The keys, or (key, value) pairs, from that key on."""
        self._require_unchanged()
        for page, first in self._leaves(self._meta.root, self._meta.depth, self._order(key)):
            if not values:
                yield from page.keys[first:]
                continue
            for slot in range(first, len(page.keys)):
                yield self._record(page, slot)

    def leaf_sizes(self) -> Iterator[tuple[int, int]]:
        """The number of each leaf, in order, and how many records it holds. Only its header is read."""
        self._require_unchanged()
        numbers = [self._meta.root] if self._meta.depth else []
        for _ in range(self._meta.depth - 1):
            numbers = [low | high << 32 for number in numbers for low, high, _ in self._parse(number, BRANCH).nodes]
        for number in numbers:
            (lower,) = struct.unpack_from("<H", self._start_of(number, LEAF, 0), self._header - 4)
            yield number, (lower - self._header if self._meta.version == 1 else lower) // 2

    def records_in(self, places: Iterable[tuple[int, int]]) -> list[tuple[bytes, bytes]]:
        """The record at each (leaf, slot)."""
        self._require_unchanged()
        return [self._record(self._page(leaf, LEAF), slot) for leaf, slot in places]

    def _record(self, page: _Page, slot: int) -> tuple[bytes, bytes]:
        size, flags, start = page.nodes[slot]
        if flags & IS_ELSEWHERE:
            return page.keys[slot], self._overflow(_overflow_number(page, start), size)
        return page.keys[slot], page.content[start : start + size]

    def _require_unchanged(self) -> None:
        if self.has_changed():  # a writer reuses pages, since no lock tells it of this reader
            raise InputError("the database has changed since it was opened")

    def _read_stamp(self) -> bytes:
        """What every commit changes."""
        return self._read(0, self._page_size + self._header + _META.size)

    def _latest_meta(self) -> _Meta:
        """Pages 0 and 1 take turns. With either one lost, nothing tells whether the other is up to date."""
        metas = []
        for number in 0, 1:
            meta = _Meta(*_META.unpack_from(self._start_of(number, META, _META.size), self._header))
            if (meta.magic, meta.page_size) != (MAGIC, self._page_size):
                raise DamageError(f"page {number} is damaged")
            metas.append(meta)
        return max(metas, key=lambda meta: meta.transaction)

    def _require_all_pages(self) -> None:
        """LMDB never writes a page that was freed at once, so a short file is sound if no record lies past its end."""
        if self._size >= (self._meta.last_page + 1) * self._page_size:
            return
        for page, _ in self._leaves(self._meta.root, self._meta.depth, b""):
            for size, flags, start in page.nodes:
                if flags & IS_ELSEWHERE:
                    self._read(_overflow_number(page, start) * self._page_size + self._header + size - 1, 1)

    def _leaves(self, number: int, depth: int, least: bytes) -> Iterator[tuple[_Page, int]]:
        """Each leaf from that key on, with the index of its first key that is no less."""
        if depth == 1:
            page = self._page(number, LEAF)
            yield page, bisect.bisect_left(page.keys, least, key=self._order)
        elif depth > 1:
            page = self._page(number, BRANCH)
            first = bisect.bisect(page.keys, least, 1, key=self._order) - 1  # the first child's key does not count
            for low, high, _ in page.nodes[first:]:
                yield from self._leaves(low | high << 32, depth - 1, least)

    def _page(self, number: int, kind: int) -> _Page:
        parsed = self._parsed[kind]
        if kind == LEAF and len(parsed) > LEAVES_KEPT:
            parsed.clear()
        page = parsed[number] = parsed.get(number) or self._parse(number, kind)
        return page

    def _parse(self, number: int, kind: int) -> _Page:
        content, header = self._start_of(number, kind, self._page_size - self._header), self._header
        base = 0 if self._meta.version == 1 else header  # what the page's offsets count from
        lower, upper = struct.unpack_from("<HH", content, header - 4)
        keys, nodes, is_sound = [], [], header < base + lower <= base + upper
        try:
            for offset in struct.unpack_from(f"<{(base + lower - header) // 2}H", content, header):
                size, flags, key_size = _NODE.unpack_from(content, base + offset)
                start = base + offset + _NODE.size
                keys.append(content[start : start + key_size])
                start += key_size + (key_size % 2 if base else 0)
                nodes.append((size, flags, start))
                end = start if kind == BRANCH else start + (8 if flags & IS_ELSEWHERE else size)
                is_sound &= upper <= offset and end <= len(content)
        except struct.error:
            is_sound = False
        ordered = list(map(self._order, keys[kind == BRANCH :]))
        if not (is_sound and nodes and all(map(operator.lt, [b"", *ordered], ordered))):
            raise DamageError(f"page {number} is damaged")
        return _Page(content, keys, nodes)

    def _overflow(self, number: int, size: int) -> bytes:
        content = self._start_of(number, OVERFLOW, size)
        if struct.unpack_from("<I", content, self._header - 4)[0] * self._page_size < len(content):
            raise DamageError(f"page {number} is damaged")
        return content[self._header :]

    def _start_of(self, number: int, kind: int, size: int) -> bytes:
        """A page's header, which must have its number and kind, and that many bytes more."""
        if kind != META and number * self._page_size + size >= (self._meta.last_page + 1) * self._page_size:
            raise DamageError(f"it refers to page {number}, which it does not have")
        content = self._read(number * self._page_size, self._header + size)
        if int.from_bytes(content[:8], "little") != number or content[self._header - 6] & 15 != kind:
            raise DamageError(f"page {number} is {'damaged' if any(content) else 'all zeros'}")
        return content

    def _read(self, offset: int, size: int) -> bytes:
        if offset + size > self._size:  # and a damaged size allocates nothing
            content = b""
        elif hasattr(os, "pread"):  # a forked child shares the file's position
            content = os.pread(self._descriptor, size, offset)
        else:
            with self._seeking:
                os.lseek(self._descriptor, offset, os.SEEK_SET)
                content = os.read(self._descriptor, size)
        if len(content) < size:
            raise DamageError("the file is truncated")
        return content


def _overflow_number(page: _Page, start: int) -> int:
    return int.from_bytes(page.content[start : start + 8], "little")
