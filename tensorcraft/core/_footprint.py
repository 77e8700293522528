"""How many blocks of a kernel an SM holds at once."""

from typing import NamedTuple

from ..runtime._arch import Device

MAX_THREADS = 1024
REGISTERS_PER_SM = 65536


class Footprint(NamedTuple):
    """What one block takes of an SM."""

    threads: int
    shared_bytes: int
    registers: int  # for each thread; an estimate

    def blocks_per_sm(self, device: Device) -> int:
        # The driver keeps 1 KB of shared memory for each block.
        by_shared = (device.shared_bytes + 1024) // (self.shared_bytes + 1024)
        by_registers = REGISTERS_PER_SM // (self.threads * self.registers)
        return max(1, min(by_shared, by_registers, MAX_THREADS // self.threads, 8))
