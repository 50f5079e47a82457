"""What the generated code assumes of a device, and the sizes that it is tuned with."""

from dataclasses import dataclass, replace

import pyopencl as cl


@dataclass(frozen=True)
class Target:
    """Bars lie side by side in `lanes`: a CPU's vector elements, or a GPU's adjacent threads."""

    width: int  # floats in one work-item's vector
    threads: int  # work-items across the lanes
    registers: int  # vectors that a matrix tile may hold
    units: int  # cores, or multiprocessors
    group_size: int  # work-items in a work-group
    single_group_size: int  # the same, where one work-group runs a series of small plain stages
    cache: int  # floats that an intermediate result should be cut down to, on a CPU
    tensor_cores: bool = False  # whether products with weights run on them
    guard_band: int = 0  # for fuzzing; a multiple of 32
    checks_indexes: bool = False  # for fuzzing, which defines the macro IN_RANGE

    @property
    def lanes(self) -> int:
        return self.width * self.threads

    @property
    def is_cpu(self) -> bool:
        return self.threads == 1

    def within(self, work_items: int) -> "Target":
        """The same, with no work-group larger than that."""
        largest = 1 << (work_items.bit_length() - 1)  # a power of two
        if largest == 1:  # a CPU's code is written for work-items that are alone
            fitting = cpu_target(4, self.units)
        else:
            fitting = gpu_target(
                self.units, min(self.group_size, largest), min(self.single_group_size, largest)
            )
        whole_warps = self.tensor_cores and fitting.threads == self.threads
        return replace(
            fitting,
            tensor_cores=whole_warps,
            guard_band=self.guard_band,
            checks_indexes=self.checks_indexes,
        )


def cpu_target(width: int, units: int) -> Target:
    registers = 30 if width == 16 else 16
    return Target(width, 1, registers, units, group_size=1, single_group_size=1, cache=40_000)


def gpu_target(units: int, group_size: int = 256, single_group_size: int | None = None) -> Target:
    return Target(
        width=1,
        threads=min(32, group_size),
        registers=42,
        units=units,
        group_size=group_size,
        single_group_size=single_group_size or group_size,
        cache=0,
    )


def target_for(device: cl.Device) -> Target:
    if device.type & cl.device_type.CPU:
        width = min(max(device.native_vector_width_float, 4), 16)
        return cpu_target(width, device.max_compute_units)
    largest = min(device.max_work_group_size, device.max_work_item_sizes[0])
    target = gpu_target(device.max_compute_units, 256, 1024)
    return replace(target, tensor_cores=_has_fast_tensor_cores(device)).within(largest)


def _has_fast_tensor_cores(device: cl.Device) -> bool:
    """An A100 or H100. By the data sheets, three passes would lose on a consumer's card."""
    if "cl_nv_device_attribute_query" not in device.extensions:
        return False
    capability = device.compute_capability_major_nv, device.compute_capability_minor_nv
    return capability in ((8, 0), (9, 0))
