# A Franka Panda under ros2_control, with the joint and link names of moveit_resources_panda_description:
#   joint_state_broadcaster/JointStateBroadcaster, and robot_state_publisher for tf
#   cartesian_motion_controller/CartesianMotionController, from FZI's cartesian_controllers,
#     with robot_base_link: panda_link0 and end_effector_link: panda_hand
#   a GripperActionController, of position_controllers or parallel_gripper_action_controller,
#     named panda_hand_controller, with joint: panda_finger_joint1
# Your perception publishes the cube's pose. docs/robot.md describes every key.
task: pick
rate: 20
ranges: pick

# Where the arm's base stands in the simulator's world, in which the table's top is at z = 0.8.
frames:
  panda_link0: {position: [-0.56, 0.0, 0.912]}

# robosuite's second finger counts the other way.
joints:
  robot0_gripper_qpos: {names: [panda_finger_joint1, panda_finger_joint2], scale: [1, -1]}
  robot0_gripper_qvel: {names: [panda_finger_joint1, panda_finger_joint2], scale: [1, -1], field: velocity}

poses:
  # The point between the fingertips.
  robot0_eef: {frame: panda_hand, offset: {position: [0.0, 0.0, 0.0965]}, near: [1, 0, 0, 0]}
  cube: {topic: cube/pose, frame: panda_link0, near: [0, 0, 1, 0]}

# For skills that read a camera: here the middle of a frame of 480 by 640, at the size that the task gives it.
# cameras:
#   robot0_eye_in_hand:
#     {topic: wrist_camera/color/image_raw, crop: {top: 0, left: 80, height: 480, width: 480}, resize: [84, 84]}

features:
  gripper_to_cube_pos: cube_pos - robot0_eef_pos

goal: cube_pos[2] > 0.84

arms:
  - pose: robot0_eef
    frame: panda_link0
    topic: cartesian_motion_controller/target_frame
    type: pose
    # A cautious start, which suits a stiff arm. FZI's controller is soft with the gains of its README, and needs more:
    # after an episode, take arm0_suggested_scale from the diagnostics.
    scale: [0.25, 0.25]
    # Add joint: panda_finger_joint1, and the bridge can tell when the gripper ignores its goals.
    gripper: {action: panda_hand_controller/gripper_cmd, open: 0.04, closed: 0.0, max_effort: 20}
    # The bridge will not arm until you set these for your cell.
    # limits: {low: [0.3, -0.25, -0.11], high: [0.75, 0.25, 0.3], speed: 0.4, turn_rate: 2.0}
