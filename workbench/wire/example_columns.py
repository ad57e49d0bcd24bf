"""Serialises tf.Examples for a whole table at once. Every value here is a column of byte strings."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.wire import fields

_BINARY = pa.large_binary()


def features(values: np.ndarray, offsets: np.ndarray) -> pa.Array:
    """One Feature message for each run of `values` between two offsets."""
    if values.dtype == object:
        return _field(1, _grouped(_field(1, pa.array(values, _BINARY)), offsets))
    if values.dtype == np.float32:
        return _field(2, _field(1, _column(values.view(np.uint8), offsets * 4)))
    return _field(3, _field(1, _grouped(_varints(values), offsets)))


def feature_lists(steps: pa.Array, offsets: np.ndarray) -> pa.Array:
    """One FeatureList message for each run of Feature messages."""
    return _grouped(_field(1, steps), offsets)


def entries(name: str, messages: pa.Array, present: np.ndarray) -> pa.Array:
    """The map entry of a feature or feature list, or nothing in the rows that leave it out."""
    entry = _field(1, _joined(fields.field(1, name.encode()), _field(2, messages)))
    return entry if present.all() else pc.if_else(present, entry, pa.scalar(b"", _BINARY))


def examples(context: Sequence[pa.Array], lists: Sequence[pa.Array]) -> np.ndarray:
    parts = [_field(number, _joined(*part)) for number, part in ((1, context), (2, lists)) if part]
    return np.asarray(_joined(*parts).to_numpy(zero_copy_only=False))


def _column(content: np.ndarray, offsets: np.ndarray) -> pa.Array:
    buffers = [None, pa.py_buffer(np.ascontiguousarray(offsets, np.int64)), pa.py_buffer(content)]
    return pa.Array.from_buffers(_BINARY, len(offsets) - 1, buffers)


def _grouped(column: pa.Array, offsets: np.ndarray) -> pa.Array:
    _, starts, content = column.buffers()
    return _column(np.frombuffer(content or b"", np.uint8), np.frombuffer(starts, np.int64)[offsets])


def _joined(*parts: pa.Array | bytes) -> pa.Array:
    operands = [pa.scalar(part, _BINARY) if isinstance(part, bytes) else part for part in (*parts, b"")]
    return pc.binary_join_element_wise(*operands)


def _field(number: int, payloads: pa.Array) -> pa.Array:
    return _joined(fields.tag(number), _varints(pc.binary_length(payloads).to_numpy()), payloads)


def _varints(numbers: np.ndarray) -> pa.Array:
    unsigned = numbers.astype(np.int64).view(np.uint64)
    width = max(-(-int(unsigned.max(initial=0)).bit_length() // 7), 1)
    shifted = unsigned[:, None] >> np.arange(0, 7 * width, 7, dtype=np.uint64)
    used = shifted > 0
    used[:, 0] = True
    encoded = (shifted.astype(np.uint8) & 0x7F) | ((shifted > 0x7F).astype(np.uint8) << 7)
    return _column(encoded[used], np.concatenate([[0], np.cumsum(used.sum(axis=1))]))
