"""Speed, measured. `make bench` runs all of it; `python -m benchmarks inspect clicks` runs some."""
