"""The core's stages as Bytewax operators, and what runs them between a source and a sink."""

from nearflow.dataflow.execution import execute, stop_on_signals

__all__ = ["execute", "stop_on_signals"]
