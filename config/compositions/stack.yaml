# Lengths are in metres. The fingers' opening is the difference of their two joint positions.
name: stack
task: stack
phases:
  - name: reach
    skill: stack/reach
    until: norm(cubeA_pos - robot0_eef_pos) < 0.015
    max_steps: 45
  - name: grasp
    skill: stack/grasp
    until: robot0_gripper_qpos[0] - robot0_gripper_qpos[1] < 0.058
    max_steps: 15
  # Carry cube A over cube B.
  - name: lift
    skill: stack/lift
    until: norm(cubeB_pos[0:2] - cubeA_pos[0:2]) < 0.02
    max_steps: 40
  - name: place
    skill: stack/place
    until: cubeA_pos[2] > 0.86 and norm(cubeA_pos - robot0_eef_pos) > 0.06
