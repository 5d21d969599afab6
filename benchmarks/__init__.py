"""D-GEC beside BART, sigpy and zero filling. Run ``python -m benchmarks --help``."""
