"""How much memory this process may still take."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

SYSTEM = Path("/")
# Of control groups, by the controller that names them: where they lie, and the files of limit and usage.
_CONTROL_GROUPS = {
    "": ("sys/fs/cgroup", "memory.max", "memory.current"),
    "memory": ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes"),
}


def free_host_bytes() -> float:
    """Within a container's limit. Unlimited where the system does not say."""
    try:
        kilobytes = _numbers(SYSTEM / "proc/meminfo")
    except OSError:
        return math.inf
    available = 1024 * kilobytes.get("MemAvailable", math.inf)
    return min([available, *_room_in_groups(available)]) + 1024 * kilobytes.get("SwapFree", 0)


def _room_in_groups(enough: float) -> Iterator[int]:
    """The limits of the process's own control group, and of those above it, all hold."""
    with suppress(OSError):
        memberships = (SYSTEM / "proc/self/cgroup").read_text()
        for controller, own in re.findall(r"^\d+:(|memory):/(.*)$", memberships, re.MULTILINE):
            mount, limit, usage = _CONTROL_GROUPS[controller]
            for group in (Path(own), *Path(own).parents):
                with suppress(OSError, ValueError):  # not visible in this container, or its limit is "max"
                    yield _room(SYSTEM / mount / group, limit, usage, enough)


def _room(group: Path, limit_file: str, usage_file: str, enough: float) -> int:
    unused = int((group / limit_file).read_text()) - int((group / usage_file).read_text())
    if unused >= enough:
        return unused
    counts = _numbers(group / "memory.stat")
    # Cached files count as used, but make way.
    return unused + sum(
        counts.get(f"total_{name}", counts.get(name, 0)) for name in ("active_file", "inactive_file")
    )


def _numbers(path: Path) -> dict[str, int]:
    return {
        name.rstrip(":"): int(number) for name, number, *_ in map(str.split, path.read_text().splitlines())
    }
