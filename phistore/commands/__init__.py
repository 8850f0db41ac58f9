"""The public functions. Their signatures and docstrings are also the command line, so heavy imports wait for the call."""
