import os

from hypothesis import settings

from saliency_core.caches import graph_folder
from saliency_flows.mode import run_directly

# Flows are plain functions here. Tests of Prefect run them in other processes.
run_directly()

# Tests share their cores, and OpenMP threads that spin would starve each other.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

# A test that moves the home folder need not export the networks again.
os.environ.setdefault("SALIENCY_CACHE", str(graph_folder()))

pytest_plugins = ["services"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
