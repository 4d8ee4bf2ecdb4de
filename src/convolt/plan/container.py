"""The outer layer of an engine file: a header, a table, and sections that each have a checksum."""

import struct
import zlib
from collections.abc import Mapping, Sequence
from typing import BinaryIO, NamedTuple

from convolt.base.arrays import round_up

MAGIC = b"\x89CONVOLT"
SECTION_ALIGNMENT = 256

_HEADER = struct.Struct("<8sIII")  # magic, container version, cache version, number of sections
_ENTRY = struct.Struct("<4sIQQ")  # tag, checksum, offset, size
_CHECKSUM = struct.Struct("<I")

Bytes = bytes | bytearray | memoryview


class DamagedError(ValueError):
    """The bytes are not what was written. The message follows the name of the file."""


class Container(NamedTuple):
    version: int
    cache_version: int
    sections: dict[bytes, memoryview]


def write_container(
    file: BinaryIO, version: int, cache_version: int, sections: Mapping[bytes, Sequence[Bytes]]
) -> None:
    """A section is given in pieces, so that large ones need not be joined."""
    head = _HEADER.pack(MAGIC, version, cache_version, len(sections))
    end = len(head) + len(sections) * _ENTRY.size + _CHECKSUM.size
    body: list[Bytes] = []
    for tag, pieces in sections.items():
        offset, size, checksum = round_up(end, SECTION_ALIGNMENT), sum(map(len, pieces)), 0
        for piece in pieces:
            checksum = zlib.crc32(piece, checksum)
        head += _ENTRY.pack(tag, checksum, offset, size)
        body += [bytes(offset - end), *pieces]
        end = offset + size
    file.writelines([head, _CHECKSUM.pack(zlib.crc32(head)), *body])


def read_container(content: memoryview) -> Container:
    """Every byte of the file is checked."""
    _, version, cache_version, count = _HEADER.unpack(_span(content, 0, _HEADER.size))
    table_end = _HEADER.size + count * _ENTRY.size
    (checksum,) = _CHECKSUM.unpack(_span(content, table_end, _CHECKSUM.size))
    if zlib.crc32(content[:table_end]) != checksum:
        raise DamagedError("is corrupt: its header has the wrong checksum")
    sections, end = {}, table_end + _CHECKSUM.size
    for tag, checksum, offset, size in _ENTRY.iter_unpack(content[_HEADER.size : table_end]):
        sections[tag] = _span(content, offset, size)
        if offset != round_up(end, SECTION_ALIGNMENT) or any(content[end:offset]):
            raise DamagedError("is corrupt: there are stray bytes between its sections")
        if zlib.crc32(sections[tag]) != checksum:
            raise DamagedError(f"is corrupt: section {tag.decode(errors='replace')} has the wrong checksum")
        end = offset + size
    if end != len(content):
        raise DamagedError("is corrupt: there are stray bytes after its last section")
    return Container(version, cache_version, sections)


def _span(content: memoryview, offset: int, size: int) -> memoryview:
    if offset + size > len(content):
        raise DamagedError(f"is truncated: it has {len(content):,} bytes, and needs at least {offset + size:,}")
    return content[offset : offset + size]
