import os
import re
import subprocess
import sys
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs/tutorial.md"


def without_scores(text):
    """The last digits of a score may differ from one CPU to another."""
    return re.sub(r"accuracy (?:9[89]|100)\.\d\d%", "accuracy high", text).splitlines()


def test_the_page_s_commands_print_what_it_shows(shared, tmp_path):
    (tmp_path / "cwru").mkdir()
    for number in 97, *range(105, 109), *range(118, 122), *range(130, 134), 211:
        (tmp_path / f"cwru/{number}.mat").symlink_to(shared / f"data/cwru/{number}.mat")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    steps = re.findall(r"```sh\n(.*?)```\n(?:\n```text\n(.*?)```)?", PAGE.read_text(), re.DOTALL)
    assert len(steps) == 6
    for commands, shown in steps:
        done = subprocess.run(
            ["bash", "-ec", commands],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
            timeout=600,
            check=False,
        )
        assert done.returncode == 0, done.stderr
        printed = iter(without_scores(done.stdout))
        assert all(line in printed for line in without_scores(shown)), done.stdout
    for named in re.findall(r"`(motor/[\w./]+)`", PAGE.read_text()):
        assert (tmp_path / named).exists()
