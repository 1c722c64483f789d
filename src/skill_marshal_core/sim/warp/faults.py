"""Kernels that mark a world in `Data.overflow` when its substep cannot be trusted."""

# Kernels are in Warp's own language. Warp checks their types when it compiles them, and mypy cannot.
# mypy: ignore-errors

import mujoco
import mujoco_warp as mw
import warp as wp

wp.set_module_options({"enable_backward": False})

_NEFC, _NARROWPHASE = int(mw.OverflowType.NEFC), int(mw.OverflowType.NARROWPHASE)
_BADQACC = int(mw.OverflowType.BADQACC)
_LARGEST = float(mujoco.mjMAXVAL)


@wp.kernel
def _flag_full_buffers(
    nefc: wp.array[int], njmax: int, nacon: wp.array[int], ncollision: wp.array[int], pool: int, flags: wp.array[int]
) -> None:
    world = wp.tid()
    if nefc[world] > njmax:
        wp.atomic_or(flags, world, _NEFC)
    if wp.max(nacon[0], ncollision[0]) > pool:
        wp.atomic_or(flags, world, _NARROWPHASE)


@wp.kernel
def _flag_blow_ups(qvel: wp.array2d[float], qacc_smooth: wp.array2d[float], flags: wp.array[int]) -> None:
    world, dof = wp.tid()
    # NaN fails both comparisons.
    if not (wp.abs(qvel[world, dof]) <= _LARGEST and wp.abs(qacc_smooth[world, dof]) <= _LARGEST):
        wp.atomic_or(flags, world, _BADQACC)


def flag_full_buffers(data: mw.Data) -> None:
    counts = [data.nefc, data.njmax, data.nacon, data.ncollision, data.naconmax]
    wp.launch(_flag_full_buffers, data.nworld, counts, [data.overflow])


def flag_blow_ups(data: mw.Data) -> None:
    """Marks the worlds whose velocity or acceleration is NaN or huge.

    MuJoCo Warp checks only the solver's answer, and a solver fed NaN returns its last one, which looks sound.
    """
    wp.launch(_flag_blow_ups, data.qvel.shape, [data.qvel, data.qacc_smooth], [data.overflow])
