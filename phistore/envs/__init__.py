"""Environments, played under the protocol that their data was logged with."""
