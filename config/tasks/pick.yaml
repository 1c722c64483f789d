# Raise a cube 4 cm above the table.
name: pick
environment: Lift
robots: [Panda]
horizon: 60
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
  cube_pos: 3
  cube_quat: 4
  gripper_to_cube_pos: 3
  robot0_proprio-state: 50
  object-state: 10
