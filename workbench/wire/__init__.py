"""Protobuf messages, TFRecord files and JSON forms, without TensorFlow."""
