"""Python-backend models for the real Triton."""

import shutil
from pathlib import Path
from typing import NamedTuple

import workbench as wb

TYPES = [
    "BOOL",
    "UINT8",
    "UINT16",
    "UINT32",
    "UINT64",
    "INT8",
    "INT16",
    "INT32",
    "INT64",
    "FP16",
    "FP32",
    "FP64",
    "STRING",
]
# Echoes each input. The first request takes 300 ms, as a model with a lazy start does.
_ECHO = """import time
import triton_python_backend_utils as utils

class TritonPythonModel:
    cold = {lazy}

    def execute(self, requests):
        if self.cold:
            self.cold = time.sleep(0.3)
        return [utils.InferenceResponse(list(map(echo, request.inputs()))) for request in requests]

def echo(tensor):
    return utils.Tensor(tensor.name() + "_out", tensor.as_numpy())
"""


class Triton(NamedTuple):
    repository: Path
    grpc: str
    http: str


def write(repository, name, inputs, batch=8, more="", lazy=False):
    """`inputs` maps a name to its type, its dims and any further fields."""
    (folder := repository / name / "1").mkdir(parents=True)
    (folder / "model.py").write_text(_ECHO.format(lazy=lazy))
    lines = ['backend: "python"', f"max_batch_size: {batch}", "instance_group { kind: KIND_CPU }", more]
    for key, (kind, dims, *fields) in inputs.items():
        lines.append(f'input {{ name: "{key}" data_type: TYPE_{kind} dims: {dims} {" ".join(fields)} }}')
        lines.append(f'output {{ name: "{key}_out" data_type: TYPE_{kind} dims: {dims} }}')
    (folder.parent / "config.pbtxt").write_text("\n".join(lines) + "\n")
    return folder.parent


def write_all(repository):
    """Returns the names to load at the start."""
    shutil.copytree(wb.SAMPLES / "segmenter", repository / "segmenter")
    one = {"x": ("FP32", [2])}
    write(repository, "types", {kind.lower(): (kind, [2]) for kind in TYPES})
    write(repository, "unbatched", {"x": ("INT32", [-1]), "extra": ("FP32", [1], "optional: true")}, batch=0)
    write(repository, "decoupled", one, more="model_transaction_policy { decoupled: true }")
    write(repository, "sequence", one, more="sequence_batching { }")
    write(repository, "text", {"string": ("STRING", [1])})
    write(repository, "lazy", one, lazy=True)
    (write(repository, "broken", one) / "1/model.py").write_text("import no_such_module")
    return ["segmenter", "types", "unbatched", "decoupled", "sequence", "text", "lazy"]
