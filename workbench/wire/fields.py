"""Protobuf's wire format, for the two messages that are too slow to build field by field."""


def varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def tag(number: int) -> bytes:
    """Opens a length-delimited field."""
    return varint(number << 3 | 2)


def header(number: int, length: int) -> bytes:
    return tag(number) + varint(length)


def field(number: int, payload: bytes) -> bytes:
    return header(number, len(payload)) + payload
