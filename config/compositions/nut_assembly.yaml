# Lengths are in metres. The nut is held by its handle, 0.054 from its centre, and the peg stands at (0.23, 0.1).
name: nut_assembly
task: nut_assembly
phases:
  - name: reach
    skill: nut_assembly/reach
    until: abs(SquareNut_pos[2] - robot0_eef_pos[2]) < 0.015 and norm(SquareNut_pos - robot0_eef_pos) < 0.07
    max_steps: 60
  - name: grasp
    skill: nut_assembly/grasp
    until: robot0_gripper_qpos[0] - robot0_gripper_qpos[1] < 0.038
    max_steps: 20
  # Carry the nut over the peg.
  - name: lift
    skill: nut_assembly/lift
    until: abs(SquareNut_pos[0] - 0.23) < 0.02 and abs(SquareNut_pos[1] - 0.1) < 0.02
    max_steps: 70
  - name: place
    skill: nut_assembly/place
    until: SquareNut_pos[0] > 0.2 and SquareNut_pos[2] < 0.85 and robot0_eef_pos[2] > 1.0
