# Two Pandas that face each other, each under a CartesianMotionController from FZI's cartesian_controllers, with
# solver.publish_state_feedback: true and the hand as its end_effector_link. This needs neither tf nor a gripper.
task: peg_in_hole
rate: 20
ranges: peg_in_hole

frames:
  right_link0: {position: [0.0, -0.6, 0.912], orientation: [0, 0, 0.7071, 0.7071]}
  left_link0: {position: [0.0, 0.6, 0.912], orientation: [0, 0, -0.7071, 0.7071]}

# The peg and the plate are fixed to the hands.
poses:
  robot0_eef: {topic: right_controller/current_pose, frame: right_link0}
  robot1_eef: {topic: left_controller/current_pose, frame: left_link0}
  peg:
    topic: right_controller/current_pose
    frame: right_link0
    offset: {position: [0.0, 0.0, 0.13]}
    near: [0.7071, 0.7071, 0, 0]
  hole:
    topic: left_controller/current_pose
    frame: left_link0
    offset: {position: [0.11, 0.0, 0.17], orientation: [0, 0.7071, 0.7071, 0]}
    near: [-0.5, -0.5, 0.5, 0.5]

features:
  peg_to_hole: hole_pos - peg_pos
  along: rotate(peg_quat, [0, 0, 1])
  gap: peg_to_hole + rotate(hole_quat, [0.1, 0, 0])
  t: dot(gap, along)
  d: norm(cross(along, gap))
  angle: abs(dot(rotate(hole_quat, [0, 0, 1]), along))

goal: d < 0.06 and -0.12 <= t <= 0.14 and angle > 0.95

# The bridge will not arm until each arm has limits, as in pick.yaml.
# These scales are a cautious start: after an episode, take the suggested ones from the diagnostics.
arms:
  - {pose: robot0_eef, frame: right_link0, topic: right_controller/target_frame, type: pose, scale: [0.25, 0.25]}
  - {pose: robot1_eef, frame: left_link0, topic: left_controller/target_frame, type: pose, scale: [0.25, 0.25]}
