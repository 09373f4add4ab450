"""Makes a model's batch dynamic, by following the batch from the inputs through every node."""
