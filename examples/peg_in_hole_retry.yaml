# The shipped peg_in_hole, with a retry. Under noise, the shipped one often ends with the peg beside the hole.
name: peg_in_hole
task: peg_in_hole
phases:
  - {name: reach, skill: peg_in_hole/reach, until: d < 0.04 and angle > 0.95, max_steps: 50, on_timeout: fail}
  - {name: grasp, skill: peg_in_hole/grasp, until: d < 0.02 and angle > 0.98, max_steps: 30}
  - {name: lift, skill: peg_in_hole/lift, until: t < 0.1, max_steps: 30}
  # If the peg is not in line once it is seated, line it up and insert it again.
  - name: place
    skill: peg_in_hole/place
    until: abs(t) < 0.04
    max_steps: 30
    next: [{when: d > 0.03 or angle < 0.97, goto: grasp}]
scenarios:
  noisy: {noise: {observation_sigma: 0.02}}
