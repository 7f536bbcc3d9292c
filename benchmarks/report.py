"""Trials' figures as Markdown."""

from typing import Any

N_KERNELS_SHOWN = 8
TABLE_HEAD = (
    "| Contender | Version | Fit, s | Fits | Held-out score | Peak MB | One row, µs | Many rows, ms |\n"
    "|---|---|--:|--:|--:|--:|--:|--:|"
)


def table_row(label: str, result: dict[str, Any]) -> str:
    if "failure" in result:
        return f"| {label} | | {result['failure']} | | | | | |"
    one, many = result["prediction_seconds"]
    return (
        f"| {label} | {result['version']} | {result['seconds']:.3f} | {result['fits']} | "
        f"{result['score']:.4f} | {result['peak_bytes'] / 1e6:,.0f} | {1e6 * one:,.1f} | {1e3 * many:,.0f} |"
    )


def stage_line(label: str, result: dict[str, Any]) -> str:
    stages = ", ".join(f"{stage} {1000 * seconds:.1f}" for stage, seconds in result["stages"].items())
    return f"{label}, milliseconds by stage: {stages}."


def kernel_line(label: str, result: dict[str, Any]) -> str:
    """Kernels are timed in a fit of their own."""
    kernels = result["kernels"]
    longest = ", ".join(
        f"{name} {1e3 * seconds:.1f}" for name, seconds in list(kernels.items())[:N_KERNELS_SHOWN]
    )
    in_all, in_kernels = 1e3 * result["seconds"], 1e3 * sum(kernels.values())
    return f"{label}: {in_all:.1f} ms in all, {in_kernels:.1f} ms in kernels ({longest})."
