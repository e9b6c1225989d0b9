"""A check of a MATLAB 5 variable before SciPy reads it, which crashes on an unknown type of entry.

After its header, the file is a row of elements. Each begins with a tag: its type and its length, or
for up to four bytes both in one word. An array is an element that holds its flags and then further
elements: its shape, its name, and either its entries or other arrays.
"""

import zlib
from math import prod
from pathlib import Path
from struct import unpack_from

import numpy as np

HEADER_BYTES = 128
HEAD_BYTES = 4096  # holds every tag of a plain array
ARRAY, COMPRESSED = 14, 15
ENTRY_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
# An array's class, and how many elements of entries it has: text, sparse, and the plain ones.
PLAIN = range(6, 16)
PARTS = {4: 1, 5: 3} | dict.fromkeys(PLAIN, 1)
NESTING = (1, 2, 3)  # cells, structs and objects, for which SciPy takes memory in advance
COMPLEX = 0x800


def check_variable(path: Path, place: int) -> None:
    """Raise unless the variable at this place in the file has a known type wherever one is due."""
    content = np.memmap(path, mode="r").data
    words = "<II" if content[HEADER_BYTES - 2 : HEADER_BYTES] == b"IM" else ">II"
    end = HEADER_BYTES
    for _ in range(place + 1):
        kind, size = unpack_from(words, content, end)
        start, end = end, end + 8 + size
    if kind == COMPRESSED:
        _check_tags(_inflated(content[start + 8 : end], words), words)
    else:
        _check_tags(content[start:end], words)


def _inflated(packed: memoryview, words: str) -> bytes:
    head = zlib.decompressobj().decompress(packed[:HEAD_BYTES], HEAD_BYTES)
    flags, _ = unpack_from(words, head, 16)
    return head if flags & (COMPLEX | 0xFF) in PLAIN else zlib.decompressobj().decompress(packed)


def _check_tags(stream: bytes | memoryview, words: str) -> None:
    at = due = 0
    while due or at + 8 <= len(stream):
        kind, size = unpack_from(words, stream, at)
        if due and kind & 0xFFFF not in ENTRY_TYPES:
            raise ValueError(f"it names the unknown type {kind & 0xFFFF}")
        if kind == ARRAY and size:
            flags, _ = unpack_from(words, stream, at + 16)
            if flags & 0xFF in NESTING and _count(stream, words, at + 24) > len(stream):
                raise ValueError("it declares more cells than it holds")
            parts = PARTS.get(flags & 0xFF, 0)
            at, due = at + 24, 2 + parts + bool(parts and flags & COMPLEX)
        else:
            at += 8 if kind >> 16 else 8 + size + -size % 8
            due = max(due - 1, 0)


def _count(stream: bytes | memoryview, words: str, at: int) -> int:
    """The product of the shape whose tag is here."""
    _, size = unpack_from(words, stream, at)
    return prod(unpack_from(f"{words[0]}{min(size // 4, 32)}I", stream, at + 8))
