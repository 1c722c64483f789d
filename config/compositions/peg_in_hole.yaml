# The deployed composition. The phases carry the paper's names, and hand over on predicates:
# `d` is the hole's distance from the peg's axis, `t` its distance along that axis, in metres,
# and `angle` is the cosine between the peg and the hole.
name: peg_in_hole
task: peg_in_hole
phases:
  # Bring the peg in front of the hole. If that fails, nothing is pushed.
  - name: reach
    skill: peg_in_hole/reach
    until: d < 0.04 and angle > 0.95
    max_steps: 50
    on_timeout: fail
  # Line up.
  - name: grasp
    skill: peg_in_hole/grasp
    until: d < 0.02 and angle > 0.98
    max_steps: 30
  # Insert.
  - name: lift
    skill: peg_in_hole/lift
    until: t < 0.1
    max_steps: 30
  # Seat.
  - name: place
    skill: peg_in_hole/place
    until: abs(t) < 0.04
    max_steps: 30
