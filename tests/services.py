"""Real servers for tests, all on loopback. None outlives the test run, however that ends."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from saliency_flows.cluster.children import ChildProcess
from support import require

BIN = Path(sys.executable).parent
TESTS = Path(__file__).parent
PRETEND_GPU = {"PYTHONPATH": f"{TESTS / 'pretend_gpu'}{os.pathsep}{TESTS}"}
_MARK = "SALIENCY_TEST_FAMILY"


def wait_until(condition, what="the condition", seconds=180):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return value


def free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in sockets]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def service(command, env=None):
    scratch = Path(tempfile.mkdtemp(prefix="saliency-test-"))
    return ChildProcess(str(command[0]), [str(part) for part in command], scratch=scratch, env=env)


class Command:
    """A running `saliency` command, and every process that descends from it, orphans too."""

    def __init__(self, *arguments, env=None, cwd=None, program=(BIN / "saliency",)):
        self._family = uuid.uuid4().hex
        self._output = [tempfile.TemporaryFile() for _ in range(2)]  # noqa: SIM115
        self.process = subprocess.Popen(
            [str(part) for part in (*program, *arguments)],
            env={**os.environ, **(env or {}), _MARK: self._family},
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=self._output[0],
            stderr=self._output[1],
            start_new_session=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    @property
    def stdout(self):
        return os.pread(self._output[0].fileno(), 1 << 24, 0).decode(errors="replace")

    @property
    def stderr(self):
        return os.pread(self._output[1].fileno(), 1 << 24, 0).decode(errors="replace")

    def wait(self, seconds=600):
        return self.process.wait(seconds)

    def family(self, containing=""):
        """Its live processes, or those with the text in their command line."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                ours = process.environ().get(_MARK) == self._family
                if ours and containing in " ".join(process.cmdline()):
                    found.append(process)
        return found

    def assert_nothing_left(self):
        wait_until(lambda: not self.family(), "its processes to end", seconds=30)


def saliency(*arguments, status=0, **options):
    """Run the command to its end, and check its exit status."""
    with Command(*arguments, **options) as command:
        assert command.wait() == status, command.stderr
    assert "Traceback" not in command.stderr, command.stderr
    return command


class S3:
    """A SeaweedFS server. `stop` and `start` make an outage that keeps the data."""

    def __init__(self, folder):
        self._folder = folder
        self._ports = free_ports(8)
        self._running = ExitStack()
        self.key, self.secret = "tester", uuid.uuid4().hex
        self.endpoint = f"http://127.0.0.1:{self._ports[0]}"
        self.env = {
            "AWS_ACCESS_KEY_ID": self.key,
            "AWS_SECRET_ACCESS_KEY": self.secret,
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        identity = {
            "name": self.key,
            "credentials": [{"accessKey": self.key, "secretKey": self.secret}],
            "actions": ["Admin", "Read", "Write", "List"],
        }
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))

    @property
    def fs(self):
        import s3fs

        return s3fs.S3FileSystem(
            key=self.key,
            secret=self.secret,
            endpoint_url=self.endpoint,
            client_kwargs={"region_name": "us-east-1"},
            use_listings_cache=False,
        )

    def start(self):
        roles = ("s3", "master", "volume", "filer")
        names = [f"{role}.port{kind}" for role in roles for kind in ("", ".grpc")]
        options = {
            **dict(zip(names, self._ports, strict=True)),
            "dir": self._folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 64,
            "volume.max": 200,
            "volume.preStopSeconds": 0,
            "s3.port.iceberg": 0,
            "s3.config": self._folder / "s3.json",
        }
        command = ["weed", "server", "-s3", *(f"-{k}={value}" for k, value in options.items())]
        server = self._running.enter_context(service(command))
        server.wait_for(lambda: listening(self._ports[0]) and self._takes_writes())

    def stop(self):
        self._running.close()

    def _takes_writes(self):
        with suppress(OSError):
            self.fs.makedirs("tests", exist_ok=True)
            # A new server stalls on its second write, for nearly as long as s3fs waits.
            for name in ("first", "second"):
                self.fs.pipe(f"tests/{name}", b"x" * 5000)
            return True


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    require(shutil.which("weed"), "needs SeaweedFS: run .ci/install-services")
    server = S3(tmp_path_factory.mktemp("s3"))
    try:
        server.start()
        yield server
    finally:
        server.stop()


@pytest.fixture
def s3_url(s3_server, monkeypatch):
    """An empty s3:// folder, which this process and its children can reach."""
    for name, value in s3_server.env.items():
        monkeypatch.setenv(name, value)
    return f"s3://tests/{uuid.uuid4().hex[:12]}"


@pytest.fixture(scope="session")
def prefect_url():
    """A Prefect server's URL. Give a command PREFECT_API_URL=f"{prefect_url}/api"."""
    from saliency_flows.recording.server import own_server

    with own_server() as url:
        yield url


@contextmanager
def postgres():
    """The URL of an empty PostgreSQL database."""
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    require(found, "needs PostgreSQL: run .ci/install-services")
    programs, (port,) = found[-1].parent, free_ports(1)
    user = ("setpriv", "--reuid=postgres", "--regid=postgres", "--clear-groups")
    user = user if os.geteuid() == 0 else ()  # it refuses to run as root
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        if user:
            shutil.chown(folder, "postgres")
        create = programs / "initdb", "-U", "prefect", "-A", "trust", "-E", "UTF8", "-N", folder
        subprocess.run([*user, *create], check=True, capture_output=True, cwd=folder)
        address = "-h", "127.0.0.1", "-p", str(port)
        with service([*user, programs / "postgres", "-D", folder, "-k", "", "-F", *address]):
            ready = [programs / "pg_isready", "-q", "-U", "prefect", *address]
            wait_until(lambda: subprocess.run(ready).returncode == 0, "PostgreSQL")
            yield f"postgresql+asyncpg://prefect@127.0.0.1:{port}/postgres"


class Dask:
    """A scheduler and workers started with Dask's own commands, as an operator would."""

    def __init__(self, stack, protocol, env):
        self._stack = stack
        self._env = {"PYTHONPATH": str(TESTS), **env}
        self._protocol = protocol
        (port,) = free_ports(1)
        self.address = f"{protocol}://127.0.0.1:{port}"
        self.scheduler = self._start("scheduler", "--port", port)
        wait_until(lambda: listening(port), "the scheduler")

    def add_worker(self, name, *arguments, env=None, prefix=(), wait=True):
        """`prefix` is a command that runs the worker's."""
        options = ("--name", name, "--nthreads", 1, *arguments)
        worker = self._start("worker", self.address, *options, env=env, prefix=prefix)
        if wait:
            wait_until(lambda: "Registered to" in worker.stderr, f"worker {name}")
        return worker

    def _start(self, *arguments, env=None, prefix=()):
        loopback = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
        command = Command(
            *arguments,
            *loopback,
            *("--protocol", self._protocol),
            env={**self._env, **(env or {})},
            cwd="/",
            program=(*prefix, BIN / "dask"),
        )
        return self._stack.enter_context(command)


@contextmanager
def dask_cluster(workers=0, protocol="tcp", env=None):
    with ExitStack() as stack:
        cluster = Dask(stack, protocol, env or {})
        started = [cluster.add_worker(f"worker-{index}", wait=False) for index in range(workers)]
        wait_until(lambda: all("Registered to" in one.stderr for one in started), "the workers")
        yield cluster


_SLURM_CONF = """\
ClusterName=tests
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/node.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
KillWait=2
GresTypes=gpu
NodeName={host} NodeAddr=127.0.0.1 CPUs=8 RealMemory=64000 Gres=gpu:1
PartitionName=main Nodes=ALL Default=YES
"""


@pytest.fixture(scope="session")
def slurm():
    """A one-machine Slurm with one pretend GPU. Yields the environment that its commands need."""
    usable = shutil.which("slurmctld") and os.geteuid() == 0
    require(usable, "needs Slurm and root: run .ci/install-services")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        folder.chmod(0o755)
        host = socket.gethostname().partition(".")[0]
        conf = _SLURM_CONF.format(host=host, ports=free_ports(2), folder=folder)
        (folder / "slurm.conf").write_text(conf)
        (folder / "gres.conf").write_text("Name=gpu File=/dev/null\n")
        (folder / "munge.key").write_bytes(os.urandom(64))
        (folder / "munge.key").chmod(0o600)
        env = {"SLURM_CONF": str(folder / "slurm.conf")}
        places = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        munged = ["munged", "-F", *(f"--{k}={folder}/munge.{end}" for k, end in places.items())]
        stack.enter_context(service(munged)).wait_for((folder / "munge.socket").exists)
        stack.enter_context(service(["slurmctld", "-D"], env))
        node = stack.enter_context(service(["slurmd", "-D", "-N", host], env))
        node.wait_for(lambda: slurm_says(env, "sinfo", "-h", "-o", "%t") == ["idle"])
        yield env
        slurm_says(env, "scancel", "--partition=main")
        wait_until(lambda: not slurm_says(env, "squeue", "-h"), "the last jobs to end")


def slurm_says(env, *command):
    done = subprocess.run(command, env={**os.environ, **env}, capture_output=True, text=True)
    return done.stdout.split()
