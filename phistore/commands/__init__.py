"""The public functions. They are also the command line's definition, so heavy imports wait for the call."""
