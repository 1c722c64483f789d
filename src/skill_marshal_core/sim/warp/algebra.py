"""Small dense solves for the controller's kernels, with a row and a column for each joint of an arm."""

# Kernels are in Warp's own language. Warp checks their types when it compiles them, and mypy cannot.
# mypy: ignore-errors

import warp as wp

from skill_marshal_core.sim.scene.control import JOINTS

wp.set_module_options({"enable_backward": False})

Vector = wp.types.vector(JOINTS, wp.float32)
Matrix = wp.types.matrix((JOINTS, JOINTS), wp.float32)
_SINGULAR = 1e-12


@wp.func
def cholesky(matrix: Matrix) -> Matrix:
    """The lower factor, with its diagonal stored inverted."""
    lower = Matrix()
    for i in range(JOINTS):
        for j in range(JOINTS):
            if j <= i:
                rest = matrix[i, j]
                for k in range(JOINTS):
                    if k < j:
                        rest -= lower[i, k] * lower[j, k]
                if j < i:
                    lower[i, j] = rest * lower[j, j]
                else:
                    lower[i, i] = 1.0 / wp.sqrt(rest)
    return lower


@wp.func
def gram_factor(rows: Matrix) -> Matrix:
    """`cholesky` of `rows @ rows.T`. A row that adds no direction, such as a zero one, gets no force."""
    lower, basis = Matrix(), Matrix()
    for i in range(6):
        rest = rows[i]
        for j in range(6):
            if j < i:
                share = wp.dot(rest, basis[j])
                lower[i, j] = share
                rest -= share * basis[j]
        square = wp.length_sq(rest)
        if square > _SINGULAR * wp.length_sq(rows[i]):
            lower[i, i] = 1.0 / wp.sqrt(square)
            basis[i] = rest * lower[i, i]
    return lower


@wp.func
def substitute(lower: Matrix, b: Vector) -> Vector:
    x = Vector()
    for i in range(JOINTS):
        x[i] = (b[i] - wp.dot(lower[i], x)) * lower[i, i]
    return x


@wp.func
def divide(lower: Matrix, b: Vector) -> Vector:
    """Solves `lower @ lower.T @ x = b`."""
    y, upper, x = substitute(lower, b), wp.transpose(lower), Vector()
    for back in range(JOINTS):
        i = JOINTS - 1 - back
        x[i] = (y[i] - wp.dot(upper[i], x)) * lower[i, i]
    return x


@wp.func
def rotation_of(q: wp.quat) -> wp.mat33:
    """The rotation matrix of a MuJoCo quaternion. MuJoCo stores w first, and Warp last."""
    return wp.quat_to_matrix(wp.quat(q[1], q[2], q[3], q[0]))
