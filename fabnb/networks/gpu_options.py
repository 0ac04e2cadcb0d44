"""The options with which XLA compiles for a GPU, under JAX.

`python benchmarks/training.py options` times them beside their alternatives.
"""

type XlaOptions = dict[str, int | bool | str]

# Small tiles suit layers this narrow, and match what autotuning finds.
SMALL_TILES = "block_m:32 block_n:32 block_k:64 num_stages:4 num_warps:4 num_ctas:1"


def gpu_options(jobs: int = 1) -> XlaOptions:
    """The options for a program that runs `jobs` networks at once."""
    return {
        # Autotuning picks kernels by timing them, so a rerun could train to other weights.
        "xla_gpu_autotune_level": 0,
        # Untuned, Triton's matrix products are the faster for one job and cuBLAS's for several.
        "xla_gpu_enable_triton_gemm": jobs == 1,
        # One option, under its name in jaxlib 0.12.2 and its name in 0.11.
        "xla_gpu_override_triton_config": SMALL_TILES,
        "xla_gpu_override_gemm_autotuner": SMALL_TILES,
        # No one kernel fills the device, so those that are independent run side by side.
        "xla_gpu_command_buffer_scheduling_mode": "CONCURRENT",
    }
