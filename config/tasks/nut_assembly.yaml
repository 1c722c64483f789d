# Drop the square nut over the square peg.
name: nut_assembly
environment: NutAssemblySquare
robots: [Panda]
horizon: 180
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
  SquareNut_to_robot0_eef_pos: 3
  SquareNut_to_robot0_eef_quat: 4
  SquareNut_pos: 3
  SquareNut_quat: 4
  robot0_proprio-state: 50
  object-state: 14
