"""The exceptions softgpu raises."""


class SoftGPUError(Exception):
    """Base class. Not a RuntimeError, so that fall-back-to-CPU handlers rarely hide it."""


class KernelFault(SoftGPUError):
    """A running kernel did something illegal or undefined."""


class LaunchError(SoftGPUError):
    """A launch that a real device would refuse, or that passes a host array."""


class StreamRace(SoftGPUError):
    """Two streams, or a stream and the host, use one piece of memory with no wait between them."""


class Unsupported(SoftGPUError):
    """Valid on a real GPU, but not implemented here."""
