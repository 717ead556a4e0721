"""Where programs run: the choices that depend on the device, and work over several devices or hosts."""

from .choices import configure_devices

__all__ = ["configure_devices"]
