"""Splits a column of list cells into items.

Each cell is reduced to a skeleton, such as `[x,x]`. Few skeletons differ, so each is parsed just once.
"""

import ast
import json
import re
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from workbench import limits
from workbench.errors import WorkbenchError
from workbench.spec import Shape
from workbench.wire import json_values

_SYMBOLS = np.full(256, ord("x"), np.uint8)
_SYMBOLS[list(b"[(]),|; \t\r\n'\"")] = list(b"[[]],||      ")
_QUOTED = r"""[bu]?(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""
_TEXT_TOKEN = re.compile(rf"({_QUOTED})|([][(),|])|([^][(),|\s](?:[^][(),|]*[^][(),|\s])?)", re.S)
_WORD_TOKEN = re.compile(rf"({_QUOTED})|([][(),|])|([^][(),|\s]+)", re.S)


class Form(NamedTuple):
    """The layout of a cell. `shape` is None where inner lists differ; `fault` says why it is no list."""

    shape: Shape | None
    steps: tuple[int, ...] = ()  # how many items each inner list holds
    bracketed: bool = False
    fault: str = ""


class Split(NamedTuple):
    items: Any
    counts: np.ndarray
    forms: list[Form]
    form_of: np.ndarray


def buffers(cells: Any) -> tuple[np.ndarray, np.ndarray]:
    """The bytes of a text column, and where each cell starts in them."""
    _, starts, content = cells.buffers()
    offsets = np.frombuffer(starts, np.int64)[cells.offset : cells.offset + len(cells) + 1]
    return np.frombuffer(content or b"", np.uint8)[offsets[0] : offsets[-1]], offsets - offsets[0]


def bracketed(cells: Any) -> np.ndarray:
    content, offsets = buffers(cells)
    if not len(content):
        return np.zeros(len(cells), bool)
    return np.asarray(
        (_SYMBOLS[content.take(offsets[:-1], mode="clip")] == ord("[")) & (np.diff(offsets) > 0)
    )


def split_numbers(cells: Any) -> Split:
    content, offsets = buffers(cells)
    symbols = _SYMBOLS.take(content)  # take and compress are twice as fast as indexing.
    inside = symbols == ord("x")
    first = inside.copy()
    first[1:] &= ~inside[:-1]
    cell_starts = offsets[offsets < len(content)]
    first[cell_starts] = inside[cell_starts]
    items = _column(content.compress(inside), np.flatnonzero(np.append(first.compress(inside), True)))
    kept = np.flatnonzero(first | (~inside & (symbols != ord(" "))))
    return _split(items, _column(symbols[kept], np.searchsorted(kept, offsets)))


def split_text(cells: Any, anywhere: bool) -> Split:
    """Brackets and bars always make a list; commas and spaces do so only with `anywhere`."""
    items, skeletons = [], []
    for cell in cells.to_pylist():
        text = cell.strip()
        if text[:1] + text[-1:] in ("[]", "()"):
            tokens = (_TEXT_TOKEN if "," in text or "|" in text else _WORD_TOKEN).findall(text)
            items += [_unquoted(quoted) if quoted else word for quoted, symbol, word in tokens if not symbol]
            skeletons.append(
                "".join(symbol or "x" for _, symbol, _ in tokens).replace("(", "[").replace(")", "]")
            )
            continue
        mark = "|" if "|" in text else "," if "," in text else None
        if anywhere or mark == "|":
            words = [word.strip() for word in text.split(mark)]
        else:
            words = [cell] if cell else []
        items += words
        skeletons.append("x" * len(words))
    return _split(pa.array(items, pa.large_string()), pa.array(skeletons, pa.large_string()))


def _unquoted(token: str) -> str:
    body = token.lstrip("bu")[1:-1]
    if "\\" not in body:
        return body
    try:
        value = json.loads(token) if token[0] == '"' else ast.literal_eval(token)
        return str((value if isinstance(value, bytes) else value.encode()).decode())
    except (ValueError, SyntaxError):
        return body


def _column(content: np.ndarray, offsets: np.ndarray) -> Any:
    buffers = [None, pa.py_buffer(offsets.astype(np.int64, copy=False)), pa.py_buffer(content)]
    return pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, buffers)


def _split(items: Any, skeletons: Any) -> Split:
    encoded = skeletons.dictionary_encode()
    distinct, form_of = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
    counts = np.array([skeleton.count("x") for skeleton in distinct])[form_of]
    return Split(items, counts, [_form(skeleton) for skeleton in distinct], form_of)


def _form(skeleton: str) -> Form:
    depths = accumulate(1 if bracket == "[" else -1 for bracket in re.findall(r"[][]", skeleton))
    if any(depth > limits.CELL_NESTING for depth in depths):
        return Form(None, fault=f"is nested more than {limits.CELL_NESTING} deep, which is the limit.")
    if sum(mark in skeleton for mark in ("xx", "x,x", "x|x")) > 1:
        return Form(None, fault="mixes separators. Write a list like [1.5, 2.5].")
    text = re.sub(r"(?<=[x\]])(?=[x\[])", ",", skeleton.replace("|", ",")).replace("x", "0")
    try:
        value = json.loads(re.sub(r"(?<=[0\]]),\]", "]", f"[{text}]"))
    except ValueError:
        return Form(None, fault="is not a list: a bracket or an item is missing. Write it like [1, 2].")
    is_bracketed = len(value) == 1 and isinstance(value[0], list)
    value = value[0] if is_bracketed or skeleton == "x" else value
    steps = tuple(str(item).count("0") for item in value) if "[" in skeleton[1:] else ()
    try:
        items, shape = json_values.flatten(value)
    except WorkbenchError:
        return Form(None, steps, is_bracketed)
    return Form(None if any(items) or [] in items else shape, steps, is_bracketed)
