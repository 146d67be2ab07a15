"""Run Snakemake behind a progress bar, and turn its failure into one message."""

import re
import subprocess
from pathlib import Path

from tqdm import tqdm

from codim.errors import UserError

_LOCKED = (
    "this folder is locked. If another Snakemake run is using it, wait for that. "
    "If none is, repeat this command with: -- --unlock"
)
_BAR = "{percentage:3.0f}%|{bar:20}| {n}/{total_fmt} jobs, {elapsed} {desc}"


def run_quietly(command: list[str], environment: dict[str, str], log: Path) -> None:
    """All that Snakemake and its jobs say goes to `log`."""
    log.parent.mkdir(parents=True, exist_ok=True)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with (
        log.open("w", buffering=1, encoding="utf-8") as file,
        subprocess.Popen(command, **pipes, env=environment, text=True, errors="replace") as process,  # type: ignore[call-overload]
        tqdm(total=1, desc="planning", bar_format=_BAR, leave=False, disable=None, dynamic_ncols=True) as bar,
    ):
        for line in process.stdout:
            file.write(line)
            if total := re.fullmatch(r"total +(\d+)\n", line):
                bar.total = int(total[1])
            elif done := re.search(r"^(\d+) of \d+ steps", line):
                bar.n = int(done[1])
            elif said := re.search(
                r"^ +wildcards: name=(?:study-)?(.+?)(?:-[0-9a-f]{12})?$|^.+-[0-9a-f]{12}: (.+ left)$", line
            ):
                bar.desc = re.sub("^[0-9a-f]{12}$", "reading the data", said[1] or said[2])
            else:
                continue
            bar.refresh()
    if process.returncode:
        raise UserError(f"{_cause(log.read_text(encoding='utf-8'))}\nThe log is {log}")


def _cause(said: str) -> str:
    if "LockException" in said:
        return _LOCKED
    failed = re.search(r"^Error in (?:rule|group).*?log: (\S+\.log)", said, re.MULTILINE | re.DOTALL)
    if failed:  # its own log has its message whole, unmixed with those of the jobs beside it
        said = Path(failed[1]).read_text(encoding="utf-8", errors="replace") if Path(failed[1]).exists() else ""
    if ours := re.search(r"^Error: (.*)", said, re.MULTILINE | re.DOTALL):
        return ours[1].strip()
    if failed and "Traceback" not in said:
        return "a job ended with no message, as one does that is killed or runs out of memory."
    raised = re.findall(r"^(?:[\w.]+(?:Error|Exception)\b.*?:|\S+: error:)\s.*", said, re.MULTILINE)
    return str(raised[-1] if raised else said.strip().rpartition("\n")[2])
