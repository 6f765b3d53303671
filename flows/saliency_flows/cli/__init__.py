"""The `saliency` command."""
