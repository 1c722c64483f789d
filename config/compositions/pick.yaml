# Lengths are in metres. The fingers' opening is the difference of their two joint positions.
name: pick
task: pick
phases:
  - name: reach
    skill: pick/reach
    until: norm(gripper_to_cube_pos) < 0.015
    max_steps: 35
  - name: grasp
    skill: pick/grasp
    until: robot0_gripper_qpos[0] - robot0_gripper_qpos[1] < 0.05
    max_steps: 15
  - name: lift
    skill: pick/lift
    until: robot0_eef_pos[2] > 0.9 and norm(gripper_to_cube_pos) < 0.03
