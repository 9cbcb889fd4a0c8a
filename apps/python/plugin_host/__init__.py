"""The Python side of `--plugin FILE.py`. The program carries these modules, and runs them inside its workers."""
