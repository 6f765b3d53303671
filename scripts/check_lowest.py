"""Install the lowest version of every declared dependency, and run the main jobs with them.

    python scripts/check_lowest.py [FOLDER]

It needs about 7 GB in FOLDER, which by default is a temporary one.
"""

import os
import re
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
EXPERIMENT = """\
out = "experiment"

[train]
dataset = "review"
recipe = "{recipe}"

[predict]
images = "photos"
"""


def lowest_versions() -> list[str]:
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    return [re.sub(r">=([^,]+).*", r"==\1", each) for each in declared]


def check(folder: Path) -> None:
    def run(program: str, *arguments: object) -> None:
        # Graphs are exported again, since that is part of what the versions must be able to do.
        env = os.environ | {"SALIENCY_CACHE": str(folder / "cache")}
        command = [folder / "venv/bin" / program, *map(str, arguments)]
        subprocess.run(command, cwd=folder, env=env, check=True)

    subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
    run("pip", "install", "--quiet", "--only-binary", ":all:", *lowest_versions())
    run("pip", "install", "--quiet", "--no-deps", "--force-reinstall", ROOT)
    run("pip", "check")
    run("python", ROOT / "examples/sample_photos.py", "photos")
    (folder / "experiment.toml").write_text(EXPERIMENT.format(recipe=ROOT / "tests/tiny.toml"))
    for command in (
        "predict photos --out out --save map,mask,cutout,crop --where objects>0",
        "review out --out review",
        "evaluate out review --out scores --allow-missing",
        "run experiment.toml",
    ):
        run("saliency", *command.split())
    print("The lowest declared versions work.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        (place := Path(sys.argv[1] if sys.argv[1:] else scratch).resolve()).mkdir(exist_ok=True)
        check(place)
