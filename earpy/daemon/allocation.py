"""The CPUs and GPUs that a scheduler means by its numbers."""

from typing import NamedTuple

from earpy.core.protocol import ScheduledJob
from earpy.hardware.cpu_layout import CpuLayout, optional_numbers
from earpy.hardware.cpu_time import cpu_times
from earpy.hardware.gpu import Gpu
from earpy.hardware.gpus import visible_gpus
from earpy.hardware.sysfs import CPU_FOLDER, Sysfs

NUMA_FOLDER = "devices/system/node"
GROUP_FILES = ("topology/die_cpus_list", "cache/index3/shared_cpu_list", "topology/cluster_cpus_list")


class Allocation(NamedTuple):
    """None is what the scheduler has not said."""

    cpus: frozenset[int] | None = None
    gpus: frozenset[str] | None = None
    partial_gpus: frozenset[str] = frozenset()  # among them, cards of which others may have a part


def cores_in_order(sysfs: Sysfs) -> list[frozenset[int]]:
    """hwloc's logical order, which Slurm and Flux use: each group of CPUs, largest first, goes by its lowest CPU."""
    layout = CpuLayout(sysfs)
    numa_nodes = [optional_numbers(sysfs, f"{NUMA_FOLDER}/{name}/cpulist") for name in sysfs.names(NUMA_FOLDER)]

    def place(core: frozenset[int]) -> list[int]:
        folder = f"{CPU_FOLDER}/cpu{min(core)}"
        package = layout.cpus(sysfs.read_optional_int(f"{folder}/topology/physical_package_id"))
        groups = [package, *numa_nodes, *(optional_numbers(sysfs, f"{folder}/{name}") for name in GROUP_FILES), core]
        return [min(group) for group in sorted(groups, key=len, reverse=True) if core <= group]

    return sorted(layout.cores(), key=place)


class Topology:
    def __init__(self, sysfs: Sysfs, gpus: list[Gpu]) -> None:
        self._cores = cores_in_order(sysfs) or [frozenset([cpu]) for cpu in sorted(cpu_times())]
        self._gpus = gpus
        self.cpus = frozenset[int]().union(*self._cores)
        self.gpus = frozenset(gpu.uuid for gpu in gpus)

    def allocation(self, job: ScheduledJob) -> Allocation:
        """A core that this node lacks shows that the scheduler counts otherwise. Only "all" then means the same."""
        cpus, given, numbers = None, set(job.cores or ()), set(range(len(self._cores)))
        if given and (given <= numbers or given >= numbers):
            cpus = frozenset[int]().union(*(self._cores[number] for number in given & numbers))
        if job.gpus is None:
            return Allocation(cpus, None if self.gpus else frozenset())
        cards = visible_gpus(self._gpus, {"SLURM_JOB_GPUS": ",".join(map(str, job.gpus))}) or {}
        return Allocation(cpus, frozenset(cards), frozenset(uuid for uuid, is_part in cards.items() if is_part))
