"""Probes: tasks whose answers are labels, and the classifier that any sentence network becomes for them."""

from .tasks import NO_LABEL, register_task

__all__ = ["NO_LABEL", "register_task"]
