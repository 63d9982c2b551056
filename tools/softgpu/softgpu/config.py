"""Settings, read once from the environment."""

import os
import re
from dataclasses import dataclass

ALLOWANCES = frozenset({"races", "uninit", "host-arrays", "streams"})


def parse_size(text: str) -> int:
    """Bytes in a size such as ``512M`` or ``2GiB``."""
    match = re.fullmatch(r"([\d.]+)\s*([KMGT]?)(?:I?B)?", text.strip().upper())
    if not match:
        raise ValueError(f"softgpu: cannot read the size {text!r}")
    return int(float(match[1]) * 1024 ** " KMGT".index(match[2] or " "))


@dataclass
class Settings:
    profile: bool
    seed: int
    sms: int
    devices: int
    memory: int
    max_instructions: int
    lineinfo: bool
    allow: frozenset[str]


def _from_environment() -> Settings:
    def read(name: str, default: str) -> str:
        return os.environ.get(f"SOFTGPU_{name}") or default

    allow = frozenset(filter(None, read("ALLOW", "").split(",")))
    if allow - ALLOWANCES:
        raise ValueError(f"softgpu: --allow takes {sorted(ALLOWANCES)}, not {sorted(allow - ALLOWANCES)}")
    return Settings(
        profile=read("PROFILE", "0") != "0",
        seed=int(read("SEED", "0")),
        sms=max(1, int(read("SMS", "4"))),
        devices=int(read("DEVICES", "1")),
        memory=parse_size(read("MEMORY", "8G")),
        max_instructions=int(float(read("MAX_INSTRUCTIONS", "1e10"))),
        lineinfo=read("LINEINFO", "1") != "0",
        allow=allow,
    )


settings = _from_environment()
