# Move a can into its quarter of the second bin.
name: place
environment: PickPlaceCan
robots: [Panda]
horizon: 160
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
  Can_to_robot0_eef_pos: 3
  Can_to_robot0_eef_quat: 4
  Can_pos: 3
  Can_quat: 4
  robot0_proprio-state: 50
  object-state: 14
