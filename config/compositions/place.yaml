# Lengths are in metres. The fingers' opening is the difference of their two joint positions.
name: place
task: place
phases:
  - name: reach
    skill: place/reach
    until: norm(Can_pos - robot0_eef_pos) < 0.035
    max_steps: 70
  - name: grasp
    skill: place/grasp
    until: robot0_gripper_qpos[0] - robot0_gripper_qpos[1] < 0.056
    max_steps: 20
  # Carry the can over the walls, to its quarter of the second bin.
  - name: lift
    skill: place/lift
    until: Can_pos[1] > 0.3
    max_steps: 80
  - name: place
    skill: place/place
    until: Can_pos[1] > 0.28 and Can_pos[2] < 0.9 and norm(Can_pos - robot0_eef_pos) > 0.12
