"""Whatever stops `predict` or `extract`, running it again gives what an undisturbed run gives.

Each run under test is the real command. Marked photos hold it at a gate, with some work committed
and some left, until the test has done its harm.
"""

import asyncio
import json
import os
import signal
import threading
import time
from contextlib import suppress

import pytest

from corpora import InProcess, numbered, put, rows
from saliency_core.inputs.sources import list_pictures
from saliency_core.io import files, listing, urls
from saliency_core.recipes.recipe import load_recipe
from saliency_flows.extract import extract
from saliency_flows.predict import predict
from saliency_flows.status import status
from services import TESTS, Command, free_ports, saliency, wait_until

COUNT, BEFORE_GATE = 8, 4
PHOTOS = {
    name: content + (b"GATE" if index >= BEFORE_GATE else b"")
    for index, (name, content) in enumerate(numbered(COUNT).items())
}
RECIPE = TESTS / "tiny.toml"


class Predict:
    heavy_module = "saliency_core.models.hs"

    @staticmethod
    def arguments(corpus, out):
        return "predict", corpus, "--out", out, "--model", "hs"

    @staticmethod
    def finish(corpus, out):
        """Run in this process. Gives the summary, and everything that a user gets."""
        summary = predict(corpus, out, cluster=InProcess(), model="hs")
        names = (found.name for found in listing.walk(out) if found.name.startswith("maps/"))
        maps = {name: files.read_bytes(urls.join(out, name)) for name in names}
        return summary, (maps, rows(out))


class Extract:
    heavy_module = "saliency_core.features.deep"

    @staticmethod
    def arguments(corpus, out):
        return "extract", "--images", corpus, "--store", out, "--recipe", RECIPE, "--device", "cpu"

    @staticmethod
    def finish(corpus, out):
        photos = list(list_pictures(corpus))
        summary = extract(photos, out, cluster=InProcess(), recipe=load_recipe(RECIPE))
        arrays = {entry.name: summary.features.read(entry.name) for entry in photos}
        return summary, {
            (name, key): each[key].tobytes() for name, each in arrays.items() for key in each
        }


@pytest.fixture(scope="module", params=[Predict, Extract], ids=["predict", "extract"])
def stage(request):
    return request.param


@pytest.fixture(scope="module")
def undisturbed(stage, tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    return stage.finish(put(folder / "corpus", PHOTOS), folder / "out")[1]


class Scene:
    def __init__(self, stage, undisturbed, folder):
        self.stage, self.undisturbed = stage, undisturbed
        self.corpus, self.out = put(folder / "corpus", PHOTOS), folder / "out"
        self.traps = folder / "traps"
        self.traps.mkdir()
        self.env = {"PYTHONPATH": str(TESTS / "traps"), "TRAP_FOLDER": str(self.traps)}

    def arguments(self, workers=1):
        return *self.stage.arguments(self.corpus, self.out), "--workers", workers

    def start(self, workers=1, **env):
        return Command(*self.arguments(workers), env=self.env | env)

    def reach_gate(self, command):
        """The process id of a worker that waits there."""

        def waiting():
            assert command.process.poll() is None, command.stderr
            return next(self.traps.glob("waiting-*"), None)

        worker = int(wait_until(waiting, "the gate").name.partition("-")[2])
        wait_until(lambda: status(self.out).done == BEFORE_GATE, "the first shards")
        return worker

    def open_gate(self):
        (self.traps / "open").touch()

    def assert_stopped(self, command, message):
        assert command.wait() == 1, command.stderr
        assert message in command.stderr.splitlines()[-1], command.stderr
        assert "Traceback" not in command.stderr, command.stderr
        command.assert_nothing_left()
        assert status(self.out).failed == 0

    def assert_finishes(self, redoing):
        summary, result = self.stage.finish(self.corpus, self.out)
        assert (summary.computed, summary.failed) == (redoing, 0)
        assert result == self.undisturbed
        assert not [found for found in listing.walk(self.out) if found.name.endswith(".partial")]


@pytest.fixture
def scene(stage, undisturbed, tmp_path):
    return Scene(stage, undisturbed, tmp_path)


def test_a_killed_worker_costs_no_photo_and_two_workers_give_the_bytes_of_one(scene):
    with scene.start(workers=2) as command:
        os.kill(scene.reach_gate(command), signal.SIGKILL)
        scene.open_gate()
        assert command.wait() == 0, command.stderr
        command.assert_nothing_left()
    scene.assert_finishes(redoing=0)


def test_a_killed_scheduler_stops_the_run(scene):
    with scene.start() as command:
        scene.reach_gate(command)
        hosts = command.family("saliency_flows.cluster.host")
        (scheduler,) = (process for process in hosts if "-m" in process.cmdline())
        scheduler.kill()
        scene.assert_stopped(command, "scheduler")
    scene.assert_finishes(redoing=COUNT - BEFORE_GATE)


def test_a_second_run_is_refused_while_the_driver_lives_and_not_once_it_is_killed(scene):
    with scene.start() as command:
        scene.reach_gate(command)
        assert f"process {command.process.pid}" in saliency(*scene.arguments(), status=2).stderr
        assert "4 done, 0 failed, 4 left" in saliency("status", scene.out).stdout
        assert status(scene.out).state == "running"
        command.process.kill()
        command.wait()
        assert json.loads(saliency("status", scene.out, "--json").stdout)["state"] == "stopped"
        assert "4 computed, 4 already done" in saliency(*scene.arguments()).stderr
        command.assert_nothing_left()
    assert status(scene.out).state == "finished"
    scene.assert_finishes(redoing=0)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["Ctrl-C", "SIGTERM"])
def test_a_signal_ends_the_run_while_its_worker_is_stuck(scene, number):
    with scene.start() as command:
        scene.reach_gate(command)
        # A terminal signals the whole process group.
        (os.killpg if number == signal.SIGINT else os.kill)(command.process.pid, number)
        assert command.wait(20) == 128 + number
        assert "Traceback" not in command.stderr, command.stderr
        command.assert_nothing_left()
    scene.assert_finishes(redoing=COUNT - BEFORE_GATE)


@pytest.mark.parametrize("mark", ["CRASH", "HANG"])
def test_a_photo_that_ends_its_worker_fails_alone(scene, mark):
    scene.open_gate()
    put(scene.corpus, {"002.jpg": PHOTOS["002.jpg"] + mark.encode()})
    # With the slow imports made beforehand, a short limit is safe for the other photos.
    hasty = {
        "SALIENCY_PHOTO_SECONDS": "5",
        "DASK_DISTRIBUTED__WORKER__PRELOAD": json.dumps([scene.stage.heavy_module]),
    }
    with scene.start(**(hasty if mark == "HANG" else {})) as command:
        assert command.wait() == 3, command.stderr
        assert "1 failed:\n  002.jpg: Crash" in command.stderr
        command.assert_nothing_left()
    put(scene.corpus, {"002.jpg": PHOTOS["002.jpg"]})
    scene.assert_finishes(redoing=1)


def test_a_disk_that_fills_stops_the_run_and_leaves_no_half_written_file(scene):
    with scene.start() as command:
        scene.reach_gate(command)
        (scene.traps / "full").touch()
        scene.open_gate()
        scene.assert_stopped(command, "Error: Cannot write")
    assert not [found for found in listing.walk(scene.out) if found.size == 100]
    scene.assert_finishes(redoing=COUNT - BEFORE_GATE)


class Wire:
    """Carries connections to the S3 server, and can be cut."""

    def __init__(self, endpoint):
        self._target = int(endpoint.rpartition(":")[2])
        (self._port,) = free_ports(1)
        self.endpoint = f"http://127.0.0.1:{self._port}"
        self._writers = []
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self.mend()

    def mend(self):
        listen = asyncio.start_server(self._connect, "127.0.0.1", self._port)
        self._server = asyncio.run_coroutine_threadsafe(listen, self._loop).result()

    def cut(self):
        async def cut():
            self._server.close()
            while self._writers:
                self._writers.pop().transport.abort()

        asyncio.run_coroutine_threadsafe(cut(), self._loop).result()

    async def _connect(self, reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._target)
        self._writers += [writer, far_writer]
        await asyncio.gather(self._copy(reader, far_writer), self._copy(far_reader, writer))

    @staticmethod
    async def _copy(reader, writer):
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                writer.write(data)
        writer.close()


@pytest.fixture
def wire(scene, s3_url, s3_server):
    """Moves the scene to S3."""
    scene.corpus, scene.out = f"{s3_url}/corpus", f"{s3_url}/out"
    for name, content in PHOTOS.items():
        files.write_bytes(urls.join(scene.corpus, name), content)
    wire = Wire(s3_server.endpoint)
    scene.env |= {"AWS_ENDPOINT_URL": wire.endpoint, "SALIENCY_LEASE_SECONDS": "4"}
    yield wire
    wire.cut()


def test_a_short_s3_outage_is_waited_out(scene, wire):
    # Without the client's own retries, which would hide the lack of ours.
    with scene.start(AWS_MAX_ATTEMPTS="1") as command:
        scene.reach_gate(command)
        wire.cut()
        scene.open_gate()
        time.sleep(3)  # the outage
        wire.mend()
        assert command.wait() == 0, command.stderr
    scene.assert_finishes(redoing=0)


def test_a_long_s3_outage_stops_the_run_and_blames_no_photo(scene, wire, s3_server):
    with scene.start(SALIENCY_RETRY_SECONDS="1") as command:
        scene.reach_gate(command)
        wire.cut()
        scene.open_gate()
        scene.assert_stopped(command, "Could not connect")
    assert s3_server.secret not in command.stderr
    scene.assert_finishes(redoing=COUNT - BEFORE_GATE)


def test_on_s3_a_live_driver_keeps_others_out_and_a_killed_one_only_for_its_lease(scene, wire):
    with scene.start() as command:
        scene.reach_gate(command)
        assert "Another run" in saliency(*scene.arguments(), status=2).stderr
        assert status(scene.out).state == "running"
        command.process.kill()
        scene.assert_finishes(redoing=COUNT - BEFORE_GATE)
        command.assert_nothing_left()
