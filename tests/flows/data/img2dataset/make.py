"""Make the files beside this one with the real img2dataset, from a server on loopback.

    python -m venv /tmp/img2dataset && /tmp/img2dataset/bin/pip install img2dataset
    python tests/flows/data/img2dataset/make.py /tmp/img2dataset/bin/img2dataset

The photos are those that scikit-image bundles. One URL is dead, as some always are.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from pathlib import Path

NAMES = ("astronaut.png", "chelsea.png", "gone.jpg", "coffee.png", "rocket.jpg")

if __name__ == "__main__":
    handler = partial(SimpleHTTPRequestHandler, directory=str(files("skimage.data")))
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), handler) as server,
        tempfile.TemporaryDirectory() as tmp,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        rows = (f"http://127.0.0.1:{server.server_port}/{name},a {name[:-4]}" for name in NAMES)
        (listed := Path(tmp, "urls.csv")).write_text("\n".join(["url,text", *rows]))
        for kind in ("parquet", "webdataset"):
            shutil.rmtree(folder := Path(__file__).parent / kind, ignore_errors=True)
            options = {"url_list": listed, "input_format": "csv", "caption_col": "text"}
            options |= {"output_format": kind, "output_folder": folder, "image_size": 128}
            options |= {"encode_quality": 85, "processes_count": 1, "thread_count": 1}
            command = [sys.argv[1], *(f"--{name}={value}" for name, value in options.items())]
            subprocess.run(command, check=True, env=os.environ | {"NO_ALBUMENTATIONS_UPDATE": "1"})
        server.shutdown()
