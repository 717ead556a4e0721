"""Decides how programs run on each kind of device, and spreads work over several devices or hosts."""

from .choices import configure_devices

__all__ = ["configure_devices"]
