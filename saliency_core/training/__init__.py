"""Learning a model from stored features and masks."""
