"""Networks, objectives, the trainer, and the policies learned from stored features."""
