# One arm holds a peg and the other a plate; end with the peg through the hole.
name: peg_in_hole
environment: TwoArmPegInHole
robots: [Panda, Panda]
horizon: 150
success: final
action_size: 12
features:
  robot0_joint_pos: 7
  robot0_joint_pos_cos: 7
  robot0_joint_pos_sin: 7
  robot0_joint_vel: 7
  robot0_joint_acc: 7
  robot0_eef_pos: 3
  robot0_eef_quat: 4
  robot0_eef_quat_site: 4
  robot1_joint_pos: 7
  robot1_joint_pos_cos: 7
  robot1_joint_pos_sin: 7
  robot1_joint_vel: 7
  robot1_joint_acc: 7
  robot1_eef_pos: 3
  robot1_eef_quat: 4
  robot1_eef_quat_site: 4
  hole_pos: 3
  hole_quat: 4
  peg_to_hole: 3
  peg_quat: 4
  angle: 1
  t: 1
  d: 1
  robot0_proprio-state: 46
  robot1_proprio-state: 46
  object-state: 17
