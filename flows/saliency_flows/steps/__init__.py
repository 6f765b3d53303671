"""The steps that flows are made of. They run in the driver."""
