"""What an audit finds. Each code is stable, and has one severity and one fix."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from workbench.spec import Kind

_REWRITE = "Write the file again with `workbench warmup write --force`."
_WRITE = "Write one with `workbench warmup write`."
CODES = {
    "no_file": ("cold", _WRITE),
    "misplaced_file": ("cold", "Move it there, or write a new one."),
    "empty_file": ("cold", _REWRITE),
    "no_requests": ("cold", "Wrap each request in a PredictionLog. " + _REWRITE),
    "warmup_off": ("cold", "Switch it on with `workbench warmup switch MODEL on`."),
    "no_samples": ("cold", _WRITE),
    "compressed": ("fails_load", "Write it without compression."),
    "json_content": ("fails_load", "Use the JSON as data for `workbench warmup write --force`."),
    "not_tfrecord": ("fails_load", _REWRITE),
    "bad_checksum": ("fails_load", "Copy the file again in binary mode, or write it again."),
    "cut_record": ("fails_load", "Copy the whole file again; close the writer before you copy."),
    "oversized_record": ("fails_load", "Use smaller batches."),
    "bare_request": ("fails_load", "Wrap it: PredictionLog(predict_log=PredictLog(request=...))."),
    "not_a_log": ("fails_load", _REWRITE),
    "refused_log_type": ("fails_load", "Use predict, classify, regress or multi-inference logs."),
    "too_many_records": (
        "fails_load",
        "Let the planner choose: it needs one record for each kind of request.",
    ),
    "unknown_signature": ("fails_load", "Name one of the model's signatures. " + _REWRITE),
    "wrong_method": ("fails_load", "Send it as a predict request. " + _REWRITE),
    "missing_input": ("fails_load", _REWRITE),
    "extra_input": ("fails_load", "Use the signature's keys, not tensor names. " + _REWRITE),
    "unfeedable_signature": ("fails_load", "Export a signature with plain tensors, each under one key."),
    "bad_output_filter": ("fails_load", "Name each of the signature's outputs at most once."),
    "wrong_type": ("fails_load", "Servers cast nothing. " + _REWRITE),
    "bad_tensor": ("fails_load", _REWRITE),
    "no_examples": ("fails_load", _REWRITE),
    "bad_example": ("fails_load", "Send serialised examples. " + _REWRITE),
    "missing_feature": ("fails_load", "Add the feature. " + _REWRITE),
    "wrong_feature": ("fails_load", _REWRITE),
    "record_fails": ("fails_load", "Correct or remove the rows of that record."),
    "missing_data_file": ("fails_load", "Put the file in the model's warmup folder."),
    "short_data_file": ("fails_load", "Write raw little-endian values for one row. " + _REWRITE),
    "bad_string_data": ("fails_load", "Put a 4-byte length before each string, and nothing after the last."),
    "encoded_picture": ("fails_load", "Write its pixels, with an image: source."),
    "bad_dims": ("fails_load", "Give definite dims that the input allows."),
    "no_data": ("fails_load", "Give input_data_file or zero_data."),
    "batch_too_large": ("fails_load", "Lower batch_size. Such a sample can crash Triton."),
    "ensemble_warmup": ("fails_load", "Remove model_warmup here, and warm the members."),
    "shape_mismatch": ("warning", "Check that callers send this shape. --replay shows whether it runs."),
    "wrong_field": ("warning", "Put the values in the field of their type, or in tensor_content."),
    "value_count": ("warning", "Give as many values as the shape holds."),
    "duplicate_record": ("warning", "Remove it: a repeat adds load time and warms nothing new."),
    "empty_record": ("warning", "Remove it, or wrap a request in it."),
    "unwarmed_signature": ("warning", "If it has callers, warm this signature too (--signature)."),
    "stray_bytes": ("warning", "Check that the file was copied whole."),
    "long_data_file": ("warning", "Write raw values for one row only: batch_size repeats it."),
    "skipped_sample": ("warning", "Set batch_size to 1 or more."),
    "unknown_input": ("warning", "Remove it, or correct its name."),
    "random_data": ("warning", "Use real rows: random bytes make NaNs and ids out of range."),
    "cold_member": ("warning", "Write a warmup for that model."),
    "needs_xla": ("note", "Start the server with --xla_cpu_compilation_enabled or its GPU twin."),
}


@dataclass(frozen=True)
class Finding:
    code: str
    message: str
    record: int | None = None  # from 1
    offset: int | None = None
    repeats: int = 0  # later records with the same fault

    @property
    def severity(self) -> str:
        return CODES[self.code][0]

    @property
    def fix(self) -> str:
        return CODES[self.code][1]

    @property
    def place(self) -> str:
        byte = "" if self.offset is None else f", byte {self.offset:,}"
        more = f", and {self.repeats:,} more" if self.repeats else ""
        return f"record {self.record}{byte}{more}" if self.record else byte.lstrip(", ")

    def to_json(self) -> dict[str, Any]:
        return {"code": self.code, "severity": self.severity, **vars(self), "fix": self.fix}


@dataclass
class Inspection:
    """What a target's reader learns from its warmup."""

    path: Path
    records: int = 0
    kinds: list[Kind] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    def add(self, code: str, message: str, record: int | None = None, offset: int | None = None) -> None:
        self.findings.append(Finding(code, message, record, offset))
