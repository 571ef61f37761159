"""The simulated node's files."""

import ctypes
import os
from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path

from earpy.core.errors import EarpyError
from earpy.hardware import powercap
from earpy.hardware.sysfs import CPU_FOLDER, SIMULATED_MARKER
from earpy.sim import model

Files = dict[str, int | str]

PACKAGE_RANGE_UJ, DRAM_RANGE_UJ = 262_143_328_850, 65_712_999_613
RESCTRL_FOLDER = "fs/resctrl"
FAN_FOLDER = "class/hwmon/hwmon0"
CACHE_MASK = "7ff"
AT_FDCWD, RENAME_EXCHANGE = -100, 2

_libc = ctypes.CDLL(None)


def policy_folder(cpu: int) -> str:
    return f"{CPU_FOLDER}/cpufreq/policy{cpu}"


def zone_folder(socket: int) -> str:
    """The platform's zone follows the last socket's."""
    return f"{powercap.FOLDER}/intel-rapl:{socket:x}"


def dram_folder(socket: int) -> str:
    return f"{zone_folder(socket)}/intel-rapl:{socket:x}:0"


def uncore_folder(socket: int) -> str:
    return f"{CPU_FOLDER}/intel_uncore_frequency/package_{socket:02}_die_00"


def thermometer_folder(socket: int) -> str:
    return f"class/hwmon/hwmon{socket + 1}"


def gpu_folder(card: int) -> str:
    return f"class/earpy-gpu/card{card}"


def gpu_users_folder(card: int) -> str:
    """A process computes on the card by keeping a file here, named by its id, with its load in millionths."""
    return f"{gpu_folder(card)}/users"


def cpus_by_socket(cpus: Sequence[int], sockets: int) -> list[Sequence[int]]:
    if not 1 <= sockets <= len(cpus):
        raise EarpyError(f"{len(cpus)} CPUs cannot fill {sockets} sockets. Each socket needs at least one.")
    return [cpus[len(cpus) * index // sockets : len(cpus) * (index + 1) // sockets] for index in range(sockets)]


def build(root: Path, cpus: Sequence[int], sockets: int = 1, gpus: int = 0) -> None:
    if root.exists() and any(root.iterdir()) and not (root / SIMULATED_MARKER).exists():
        raise EarpyError(f"{root} holds other files. Give the simulated node a new or empty folder.")
    folders: dict[str, Files] = {
        ".": {SIMULATED_MARKER: "Every figure in this tree is simulated."},
        CPU_FOLDER: dict.fromkeys(("online", "present", "possible"), _cpu_list(cpus)),
        zone_folder(sockets): _zone_files("psys", PACKAGE_RANGE_UJ),
        FAN_FOLDER: {"name": "simulated_fans"} | {f"fan{n + 1}_input": model.MIN_RPM for n in range(sockets)},
        **_resctrl_folders(cpus, sockets),
        **{gpu_folder(card): _gpu_files(card) for card in range(gpus)},
        **{gpu_users_folder(card): {} for card in range(gpus)},
    }
    links = {}
    for socket, members in enumerate(cpus_by_socket(cpus, sockets)):
        folders |= _socket_folders(socket, members)
        links[f"{zone_folder(socket)}:0"] = dram_folder(socket).removeprefix(f"{powercap.FOLDER}/")
        links |= {f"{CPU_FOLDER}/cpu{cpu}/cpufreq": f"../cpufreq/policy{cpu}" for cpu in members}

    for folder, files in folders.items():
        (root / folder).mkdir(parents=True, exist_ok=True)
        for name, value in files.items():
            publish(f"{root}/{folder}/{name}", value)
    for path, target in links.items():
        (root / path).unlink(missing_ok=True)
        (root / path).symlink_to(target)


def publish(path: Path | str, value: int | str) -> None:
    """Replaces the file whole, so that no reader sees it empty or torn."""
    target = os.fsencode(path)
    draft = b"/.".join(target.rsplit(b"/", 1))
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644)
    try:
        os.write(descriptor, f"{value}\n".encode())
    finally:
        os.close(descriptor)
    # On ext4 a plain rename over a file waits for the disk, a millisecond or more. An exchange stays in memory.
    if _libc.renameat2(AT_FDCWD, draft, AT_FDCWD, target, RENAME_EXCHANGE) == 0:
        os.unlink(draft)  # noqa: PTH108 - a Path would cost as much as the system calls
    else:  # the file is new, or its file system cannot exchange
        os.replace(draft, target)  # noqa: PTH105


class Outputs:
    """Publishes the values that have changed."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._shown: dict[str, int] = {}

    def show(self, values: Mapping[str, int]) -> None:
        for path, value in values.items():
            if self._shown.get(path) != value:
                publish(f"{self._root}/{path}", value)
                self._shown[path] = value


def _cpu_list(cpus: Sequence[int]) -> str:
    runs = [[cpu for _, cpu in run] for _, run in groupby(enumerate(cpus), lambda pair: pair[1] - pair[0])]
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def _socket_folders(socket: int, cpus: Sequence[int]) -> dict[str, Files]:
    design_uw, members = round(model.DESIGN_POWER_W * len(cpus) * 1e6), _cpu_list(cpus)
    folders: dict[str, Files] = {
        zone_folder(socket): _zone_files(f"package-{socket}", PACKAGE_RANGE_UJ)
        | {"enabled": 1}
        | _constraint_files(0, "long_term", design_uw, 999_424, design_uw)
        | _constraint_files(1, "short_term", design_uw * 3 // 2, 2440, 2 * design_uw),
        dram_folder(socket): _zone_files("dram", DRAM_RANGE_UJ),
        uncore_folder(socket): {
            **dict.fromkeys(("min_freq_khz", "initial_min_freq_khz"), model.UNCORE_MIN_KHZ),
            **dict.fromkeys(("max_freq_khz", "initial_max_freq_khz", "current_freq_khz"), model.UNCORE_MAX_KHZ),
        },
        thermometer_folder(socket): {
            "name": "coretemp",
            "temp1_label": f"Package id {socket}",
            "temp1_input": round(model.INLET_C * 1000),
            "temp1_crit": 100_000,
        },
    }
    for cpu in cpus:
        folders[f"{CPU_FOLDER}/cpu{cpu}/topology"] = {
            "physical_package_id": socket,
            "die_id": 0,
            "core_id": cpu,
            "thread_siblings_list": cpu,
            "package_cpus_list": members,
        }
        folders[f"{CPU_FOLDER}/cpu{cpu}/cache/index3"] = {"level": 3, "id": socket, "shared_cpu_list": members}
        folders[policy_folder(cpu)] = _policy_files(cpu)
    return folders


def _zone_files(name: str, range_uj: int) -> Files:
    return {"name": name, "max_energy_range_uj": range_uj, "energy_uj": 0}


def _constraint_files(index: int, name: str, limit_uw: int, window_us: int, max_uw: int) -> Files:
    files: Files = {"name": name, "power_limit_uw": limit_uw, "time_window_us": window_us, "max_power_uw": max_uw}
    return {f"constraint_{index}_{file}": value for file, value in files.items()}


def _policy_files(cpu: int) -> Files:
    return {
        "affected_cpus": cpu,
        "related_cpus": cpu,
        "cpuinfo_min_freq": model.MIN_KHZ,
        "cpuinfo_max_freq": model.MAX_KHZ,
        "scaling_driver": "acpi-cpufreq",
        "scaling_available_frequencies": " ".join(map(str, model.STEPS_KHZ)),
        "scaling_available_governors": "conservative ondemand powersave performance",
        "scaling_governor": "performance",
        "scaling_setspeed": "<unsupported>",
        "scaling_min_freq": model.MIN_KHZ,
        "scaling_max_freq": model.MAX_KHZ,
        "scaling_cur_freq": model.MAX_KHZ,
    }


def _resctrl_folders(cpus: Sequence[int], sockets: int) -> dict[str, Files]:
    info = f"{RESCTRL_FOLDER}/info"
    caches, bandwidths = (";".join(f"{cache}={full}" for cache in range(sockets)) for full in (CACHE_MASK, 100))
    return {
        RESCTRL_FOLDER: {
            "schemata": f"    L3:{caches}\n    MB:{bandwidths}",
            "tasks": "",
            "cpus_list": _cpu_list(cpus),
        },
        info: {"last_cmd_status": "ok"},
        f"{info}/L3": {"cbm_mask": CACHE_MASK, "min_cbm_bits": 1, "num_closids": 16, "sparse_masks": 0},
        f"{info}/MB": {"min_bandwidth": 10, "bandwidth_gran": 10, "num_closids": 8, "delay_linear": 1},
    }


def _gpu_files(card: int) -> Files:
    return {
        "uuid": f"GPU-{card:08x}-0000-0000-0000-000000000000",
        "name": "Simulated GPU",
        "clocks_mhz": " ".join(map(str, model.GPU_STEPS_MHZ)),
        "locked_mhz": 0,
        "clock_mhz": model.GPU_MAX_MHZ,
        "power_limit_mw": model.GPU_MAX_LIMIT_W * 1000,
        "min_limit_mw": model.GPU_MIN_LIMIT_W * 1000,
        "max_limit_mw": model.GPU_MAX_LIMIT_W * 1000,
        "power_mw": round(model.GPU_IDLE_W * 1000),
        "energy_mj": 0,
        "utilisation_percent": 0,
        "temperature_mc": round(model.INLET_C * 1000),
        "pids": "",
    }
