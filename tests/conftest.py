import os

from hypothesis import settings

from saliency_flows.mode import run_directly

# Flows are plain functions here. Tests of Prefect run them in other processes.
run_directly()

# Tests share their cores, and OpenMP threads that spin would starve each other.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

pytest_plugins = ["services"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
