"""The harness: it checks a layer's gradients and the rest of its contract."""

from .contract.check import Check, SkipCheck
from .harness import check_gradients, check_layer
from .report import Finding, Report

__all__ = ["Check", "Finding", "Report", "SkipCheck", "check_gradients", "check_layer"]
