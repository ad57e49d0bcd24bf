"""Reading a serialised tf.Example or SequenceExample as plain values."""

from typing import Any

from workbench.wire import protos

FEATURE_DTYPES = {"bytes_list": "string", "float_list": "float32", "int64_list": "int64"}
LIST_FIELDS = {dtype: field for field, dtype in FEATURE_DTYPES.items()}


def feature_values(feature: Any) -> list[Any]:
    kind = feature.WhichOneof("kind")
    return list(getattr(feature, kind).value) if kind else []


def decode(content: bytes) -> dict[str, list[Any]] | None:
    """Each feature's values (a list of steps for a feature list), or None if this is no example."""
    example = protos.parsed(protos.SequenceExample, content)  # An Example reads as its context.
    if example is None:
        return None
    features = {name: feature_values(feature) for name, feature in example.context.feature.items()}
    for name, steps in example.feature_lists.feature_list.items():
        features[name] = [feature_values(step) for step in steps.feature]
    return dict(sorted(features.items())) if features or len(content) <= 4 else None
