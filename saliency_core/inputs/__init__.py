"""Finding, pairing and decoding photos and masks."""
