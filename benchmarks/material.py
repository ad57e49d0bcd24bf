"""Large tables and special models for the benchmarks."""

import csv
from pathlib import Path
from typing import Any

import numpy as np

import workbench as wb

RECOMMENDER = wb.SAMPLES / "recommender"


def column_types() -> dict[str, str]:
    inputs = wb.open_model(RECOMMENDER).signature().inputs
    return {key: "list" if spec.shape == (-1, -1) else spec.dtype for key, spec in inputs.items()}


def table(path: Path, rows: int, types: dict[str, str] | None = None) -> Path:
    """Random rows for the recommender: about 630 bytes each."""
    random = np.random.default_rng(0)
    lengths = random.integers(1, 12, rows).tolist()
    columns: dict[str, Any] = {}
    for key, dtype in (types or column_types()).items():
        if dtype == "list":
            columns[key] = [
                str(ids[:length])
                for ids, length in zip(random.integers(1, 999, (rows, 11)).tolist(), lengths, strict=True)
            ]
        else:
            columns[key] = (
                random.integers(1, 99_999, rows) if "int" in dtype else random.random(rows).round(6)
            ).tolist()
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    return path


def description(path: Path, types: dict[str, str]) -> Path:
    specs = {key: ("int32", [-1, -1]) if dtype == "list" else (dtype, [-1]) for key, dtype in types.items()}
    path.write_text(
        "".join(
            f'[[inputs]]\nname = "{key}"\ndtype = "{dtype}"\nshape = {shape}\n'
            for key, (dtype, shape) in specs.items()
        )
    )
    return path


def example_model(folder: Path) -> Path:
    """Takes the recommender's 70 columns as tf.Example features."""
    import tensorflow as tf

    features = {
        key: tf.io.VarLenFeature(tf.int64)
        if dtype == "list"
        else tf.io.FixedLenFeature([], tf.int64 if "int" in dtype else tf.float32)
        for key, dtype in column_types().items()
    }
    parse = tf.function(lambda examples: {"id": tf.io.parse_example(examples, features)["user_id"]})
    tf.saved_model.save(
        tf.Module(), str(folder), parse.get_concrete_function(tf.TensorSpec([None], tf.string))
    )
    return folder


def compiled_model(folder: Path) -> Path:
    """Attention over a history, under `jit_compile`."""
    import tensorflow as tf

    module = tf.Module()
    module.table, module.mix = (
        tf.Variable(tf.random.normal([1000, 32], seed=1)),
        tf.Variable(tf.random.normal([32, 32], seed=2)),
    )

    def attend(history: Any) -> Any:
        seen = tf.gather(module.table, history)
        for _ in range(3):
            seen = tf.tanh(tf.nn.softmax(tf.matmul(seen @ module.mix, seen, transpose_b=True)) @ seen)
        return tf.reduce_mean(seen, [1, 2])

    compiled = tf.function(attend, jit_compile=True)
    score = tf.function(lambda history: {"score": compiled(history)})
    tf.saved_model.save(
        module, str(folder), score.get_concrete_function(tf.TensorSpec([None, None], tf.int32))
    )
    return folder
