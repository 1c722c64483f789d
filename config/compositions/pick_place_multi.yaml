# One skill for each object, the tallest first. A phase ends with its object in the second bin, which lies beyond
# y = 0.02 m, and the hand clear above it.
name: pick_place_multi
task: pick_place_multi
phases:
  - name: cereal
    skill: pick_place_multi/cereal
    until: Cereal_pos[1] > 0.02 and robot0_eef_pos[2] - Cereal_pos[2] > 0.13
    max_steps: 200
  - name: milk
    skill: pick_place_multi/milk
    until: Milk_pos[1] > 0.02 and robot0_eef_pos[2] - Milk_pos[2] > 0.13
    max_steps: 200
  - name: can
    skill: pick_place_multi/can
    until: Can_pos[1] > 0.02 and robot0_eef_pos[2] - Can_pos[2] > 0.13
    max_steps: 200
  - name: bread
    skill: pick_place_multi/bread
    until: Bread_pos[1] > 0.02 and robot0_eef_pos[2] - Bread_pos[2] > 0.13
