task: pick
episodes: 200
features:
  robot0_eef_pos:
    low: [-0.1372, -0.0567, 0.8144]
    high: [0.0396, 0.0621, 1.0491]
  robot0_eef_quat:
    low: [0.9184, -0.3957, -0.0192, -0.0135]
    high: [1.0, 0.3938, 0.1083, 0.0148]
  robot0_gripper_qpos:
    low: [0.0189, -0.0396]
    high: [0.0396, -0.019]
  robot0_gripper_qvel:
    low: [-0.0663, -0.065]
    high: [0.0658, 0.0664]
  cube_quat:
    low: [-0.0071, -0.0127, 0.0005, -1.0]
    high: [0.0097, 0.0075, 1.0, 1.0]
  gripper_to_cube_pos:
    low: [-0.0122, -0.0656, -0.2205]
    high: [0.1559, 0.058, 0.0059]
