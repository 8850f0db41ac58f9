"""The input formats. Each meets the interface in `source.py`."""
