"""A warmup file as people write one without this project: `dense|examples TABLE OUT TYPES`."""

import csv
import json
import sys
from typing import Any

import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

BATCH = 32


def dense(rows: list[dict[str, str]], types: dict[str, str]) -> dict[str, Any]:
    tensors = {}
    for key, dtype in types.items():
        if dtype == "list":
            lists = [json.loads(row[key]) for row in rows]
            longest = max(map(len, lists))
            tensors[key] = tf.make_tensor_proto(
                [item + [0] * (longest - len(item)) for item in lists], tf.int32
            )
        else:
            number = int if "int" in dtype else float
            tensors[key] = tf.make_tensor_proto([number(row[key]) for row in rows], tf.as_dtype(dtype))
    return tensors


def examples(rows: list[dict[str, str]], types: dict[str, str]) -> dict[str, Any]:
    def feature(cell: str, dtype: str) -> Any:
        if "float" in dtype:
            return tf.train.Feature(float_list=tf.train.FloatList(value=[float(cell)]))
        return tf.train.Feature(
            int64_list=tf.train.Int64List(value=json.loads(cell) if dtype == "list" else [int(cell)])
        )

    features = [
        tf.train.Features(feature={key: feature(row[key], dtype) for key, dtype in types.items()})
        for row in rows
    ]
    return {
        "examples": tf.make_tensor_proto(
            [tf.train.Example(features=item).SerializeToString() for item in features]
        )
    }


def main(kind: str, table: str, out: str, types: str) -> None:
    with open(table, newline="") as file:
        rows = list(csv.DictReader(file))
    with tf.io.TFRecordWriter(out) as writer:
        for start in range(0, 1000 * BATCH, BATCH):
            log = prediction_log_pb2.PredictionLog()
            for key, tensor in {"dense": dense, "examples": examples}[kind](
                rows[start : start + BATCH], json.loads(types)
            ).items():
                log.predict_log.request.inputs[key].CopyFrom(tensor)
            writer.write(log.SerializeToString())


if __name__ == "__main__":
    main(*sys.argv[1:])
