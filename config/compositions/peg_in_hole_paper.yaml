# The schedule and noise of the authors' released runs, for studies. It is not deployed.
# Four skills take 62 steps each, twice round, and the last keeps control to step 500.
name: peg_in_hole_paper
task:
  base: peg_in_hole
  horizon: 500
  noise:
    observation_sigma: 0.01
    action_drop: 0.05
repeat: 2
end: horizon
phases:
  - {name: reach, skill: peg_in_hole/reach, max_steps: 62}
  - {name: grasp, skill: peg_in_hole/grasp, max_steps: 62}
  - {name: lift, skill: peg_in_hole/lift, max_steps: 62}
  - {name: place, skill: peg_in_hole/place, max_steps: 62}
