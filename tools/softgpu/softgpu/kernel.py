"""A PTX entry made runnable: launch limits, argument passing and fault reports."""

import ctypes
import itertools
import math
import re
from dataclasses import dataclass

import numpy as np

from . import device, memory, profile
from .build import kernel_library
from .config import settings
from .errors import KernelFault, LaunchError
from .ptx.translate import translate
from .runtime import Counts, Launch, Window

Dim3 = tuple[int, int, int]
_launch_numbers = itertools.count()


@dataclass(frozen=True)
class Resources:
    """What the real assembler gave a kernel."""

    registers: int = 32
    stack_bytes: int = 0
    spill_bytes: int = 0
    constant_bytes: int = 0


def _round_up(value: int, step: int) -> int:
    return -(-value // step) * step


def readable_name(symbol: str) -> str:
    """`module.function` from a name that Numba mangled."""
    parts, position = [], 3
    while symbol.startswith("_ZN") and (length := re.match(r"\d+", symbol[position:])):
        start = position + length.end()
        position = start + int(length[0])
        parts.append(symbol[start:position])
    return ".".join([part for part in parts if part != "_3clocals_3e"][-2:]) or symbol


class Kernel:
    def __init__(self, sources: list[str], entry: str, resources: Resources, symbols: dict[str, memory.Allocation]):
        """`symbols` holds the module's variables by name; those that are missing get added."""
        self.name = readable_name(entry)
        self.resources = resources
        self.translation = translate(sources, entry, settings.profile)
        self.library = kernel_library(self.translation.source)
        self.code = ctypes.addressof(ctypes.c_char.in_dll(self.library, "sg_code"))
        self.symbols = symbols
        self.symbol_table = self._load_symbols()

        self.windows = []
        self.static_shared = 0
        for variable in self.translation.shared:
            offset = _round_up(self.static_shared, variable.align)
            self.windows.append(Window(offset, variable.size))
            self.static_shared = offset + variable.size
        self.max_dynamic_shared = device.STATIC_SHARED_LIMIT - self.static_shared
        self.max_threads = min(
            self.translation.max_threads,
            max(n for n in range(32, 1025, 32) if device.blocks_per_multiprocessor(n, resources.registers, 0)),
        )

    def _load_symbols(self) -> ctypes.Array:
        variables = self.translation.symbols
        fresh = [variable for variable in variables if variable.name not in self.symbols]
        for variable in fresh:
            self.symbols[variable.name] = memory.Allocation(variable.size, None, poisoned=False)
        for variable in fresh:
            data = bytearray(variable.data.ljust(variable.size, b"\0"))
            for offset, name, addend in variable.pointers:
                data[offset : offset + 8] = (self.symbols[name].address + addend).to_bytes(8, "little")
            self.symbols[variable.name].data[:] = data
        return (ctypes.c_uint64 * len(variables))(*(self.symbols[v.name].address for v in variables))

    def occupancy(self, threads: int, dynamic_shared: int) -> int:
        return device.blocks_per_multiprocessor(threads, self.resources.registers, self.static_shared + dynamic_shared)

    def _refusal(self, grid: Dim3, block: Dim3, dynamic_shared: int, cooperative: bool) -> str | None:
        """Why a real device would refuse this launch."""
        for kind, sizes in (("grid", grid), ("block", block)):
            for axis, size in zip("XYZ", sizes, strict=False):
                if not 1 <= size <= (limit := device.ATTRIBUTES[f"MAX_{kind.upper()}_DIM_{axis}"]):
                    return f"{kind} size {size} in {axis.lower()} is outside 1..{limit}"
        threads = math.prod(block)
        if threads > self.translation.max_threads:
            return f"{threads} threads a block; the device or launch_bounds allows {self.translation.max_threads}"
        if threads > self.max_threads:
            return (
                f"too many resources requested: at {self.resources.registers} registers a thread, a block holds "
                f"{self.max_threads} threads, not {threads}; set launch_bounds or max_registers"
            )
        if self.static_shared > device.STATIC_SHARED_LIMIT:
            return f"{self.static_shared} bytes of static shared memory; the limit is {device.STATIC_SHARED_LIMIT}"
        if dynamic_shared > self.max_dynamic_shared:
            return (
                f"{dynamic_shared} bytes of dynamic shared memory, but the kernel allows {self.max_dynamic_shared}; "
                "more needs the MAX_DYNAMIC_SHARED_SIZE_BYTES attribute"
            )
        if cooperative and math.prod(grid) > (limit := self.occupancy(threads, dynamic_shared) * settings.sms):
            return f"a cooperative grid of {math.prod(grid)} blocks, but only {limit} can be resident"
        return None

    def launch(
        self, grid: Dim3, block: Dim3, dynamic_shared: int, arguments: list[bytes], cooperative: bool, stream: int
    ) -> None:
        if refusal := self._refusal(grid, block, dynamic_shared, cooperative):
            raise LaunchError(f"cannot launch {self.name}: {refusal}")
        sizes = self.translation.parameters
        if len(arguments) != len(sizes) or any(
            len(value) < size for value, size in zip(arguments, sizes, strict=False)
        ):
            raise LaunchError(f"{self.name} takes parameters of {sizes} bytes, not {list(map(len, arguments))}")

        pointers = (ctypes.c_char_p * len(arguments))(*arguments)
        allocations = memory.table(device.current())
        used = np.zeros(len(allocations), np.uint8)
        dynamic_offset = _round_up(self.static_shared, 16)
        launch = Launch(
            code=self.code,
            arguments=ctypes.addressof(pointers),
            symbols=ctypes.addressof(self.symbol_table),
            allocations=memory.address_of(allocations),
            used=memory.address_of(used),
            allocation_count=len(allocations),
            seed=(settings.seed << 32) + next(_launch_numbers),
            max_instructions=settings.max_instructions,
            grid_dim=grid,
            block_dim=block,
            sms=settings.sms,
            max_resident=max(1, self.occupancy(math.prod(block), dynamic_shared)) * settings.sms,
            shared_bytes=dynamic_offset + dynamic_shared,
            site_count=len(self.translation.sites),
            check_races="races" not in settings.allow,
            check_uninit="uninit" not in settings.allow,
            windows=(Window(dynamic_offset, dynamic_shared), *self.windows),
        )
        if not launch.run():
            raise KernelFault(self._describe_fault(launch))
        memory.note_uses(allocations, used, stream, self.name)
        self._record(launch.counts, math.prod(grid), math.prod(block), dynamic_shared)

    def _describe_fault(self, launch: Launch) -> str:
        sites = self.translation.sites
        lines = [
            launch.message.decode(),
            f"in kernel {self.name}, block {tuple(launch.fault_block)}, thread {tuple(launch.fault_thread)}",
            *sites[launch.fault_site : launch.fault_site + 1],
        ]
        if launch.other_site >= 0:
            lines.append(f"the other: {sites[launch.other_site]}")
        return "\n  ".join(lines)

    def _record(self, counts: Counts, blocks: int, threads: int, dynamic_shared: int) -> None:
        sums = {name: getattr(counts, name) for name, _ in Counts._fields_}
        warps = self.occupancy(threads, dynamic_shared) * -(-threads // 32)
        sums |= {"launches": 1, "threads": blocks * threads, "weighted_warps": warps * counts.thread_instructions}
        maxima = {name: getattr(self.translation, name) for name in ("fused", "fusable", "approximate")}
        maxima |= {name: getattr(self.resources, name) for name in ("registers", "stack_bytes", "spill_bytes")}
        profile.note_launch(self.name, sums, maxima | {"shared_bytes": self.static_shared + dynamic_shared})
