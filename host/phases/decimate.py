from drivewatch.host.phases.fir import lay_out

__all__ = ["lay_out"]
