# Leave the red cube standing on the green one.
name: stack
environment: Stack
robots: [Panda]
horizon: 90
success: any
action_size: 7
features:
  robot0_joint_pos: 7
  robot0_joint_pos_cos: 7
  robot0_joint_pos_sin: 7
  robot0_joint_vel: 7
  robot0_joint_acc: 7
  robot0_eef_pos: 3
  robot0_eef_quat: 4
  robot0_eef_quat_site: 4
  robot0_gripper_qpos: 2
  robot0_gripper_qvel: 2
  cubeA_pos: 3
  cubeA_quat: 4
  cubeB_pos: 3
  cubeB_quat: 4
  cubeA_to_cubeB: 3
  gripper_to_cubeA: 3
  gripper_to_cubeB: 3
  robot0_proprio-state: 50
  object-state: 23
