"""The local server and its launcher. Only here is TensorFlow loaded, and only its C library."""
