<?xml version="1.0" encoding="UTF-8"?>
<!-- An SROS2 policy for skill_marshal. Whatever it does not allow is denied. See docs/security.md.
     The first four enclaves are for people and programs. The next two are for role:=governor, and for a role:=robot
     in the same namespace. The last two show a fleet: give each robot such an enclave, and its line in the operator's.
     Keep comments up here: sros2 takes one that stands between the enclaves for an enclave, and crashes. -->
<!DOCTYPE policy [
  <!-- The namespace of the governor's side. -->
  <!ENTITY ns "/">
  <!-- The id of a robot in that namespace, as it stands in a topic's name. -->
  <!ENTITY id "robot">

  <!-- The names in your robot's profile. These are those of config/robots. Use no * at the start of a name: it also
       matches slashes, and so the controllers of a robot in a namespace further down.
       A Franka Hand needs its move, grasp and gripper_action actions listed. -->
  <!ENTITY hardware '
    <topics subscribe="ALLOW">
      <topic>joint_states</topic>
      <topic>/tf</topic>
      <topic>/tf_static</topic>
      <topic>cube/pose</topic>
      <topic>wrist_camera/color/image_raw</topic>
      <topic>wrist_camera/color/image_raw/compressed</topic>
      <topic>left_controller/current_pose</topic>
      <topic>right_controller/current_pose</topic>
      <topic>left_controller/transition_event</topic>
      <topic>right_controller/transition_event</topic>
      <topic>cartesian_motion_controller/transition_event</topic>
    </topics>
    <topics publish="ALLOW">
      <topic>left_controller/target_frame</topic>
      <topic>right_controller/target_frame</topic>
      <topic>cartesian_motion_controller/target_frame</topic>
    </topics>
    <actions call="ALLOW"><action>panda_hand_controller/gripper_cmd</action></actions>'>

  <!-- What rclpy makes for any node. -->
  <!ENTITY any_node '
    <topics publish="ALLOW"><topic>/rosout</topic><topic>/parameter_events</topic></topics>
    <topics subscribe="ALLOW"><topic>/clock</topic></topics>'>

  <!-- What each of our nodes has besides. -->
  <!ENTITY our_node '&any_node;
    <topics publish="ALLOW"><topic>/diagnostics</topic></topics>
    <services reply="ALLOW"><service>~/*_parameter*</service><service>~/get_type_description</service></services>'>

  <!ENTITY watching '&any_node;
    <topics subscribe="ALLOW">
      <topic>/diagnostics</topic>
      <topic>governor/decisions</topic>
      <topic>governor/status</topic>
      <topic>version_server/release</topic>
      <topic>scheduler/status</topic>
      <topic>scheduler/episodes</topic>
    </topics>
    <services request="ALLOW">
      <service>version_server/get_file</service>
      <service>version_server/get_report</service>
      <service>version_server/list_decisions</service>
      <service>version_server/list_ecms</service>
    </services>'>

  <!ENTITY proposing '
    <service>governor/propose_update</service>
    <service>governor/extend_proposal</service>
    <service>governor/withdraw_proposal</service>'>

  <!ENTITY approving '
    <service>governor/withdraw_proposal</service>
    <service>governor/review_proposal</service>
    <service>governor/rollback</service>
    <service>governor/retire</service>
    <service>governor/revise_task</service>
    <service>governor/set_paused</service>
    <service>governor/set_anchor</service>
    <service>governor/extend_trial</service>
    <service>governor/pin_robot</service>
    <service>governor/lift_quarantine</service>'>

  <!-- An observation, and its images. -->
  <!ENTITY observing '<topic>observation</topic><topic>observation/*</topic>'>

  <!ENTITY arming '
    <service>robot_bridge/arm</service>
    <service>robot_bridge/disarm</service>
    <service>robot_bridge/clear</service>'>

  <!ENTITY lifecycle '
    <service>scheduler/change_state</service>
    <service>scheduler/get_state</service>
    <service>scheduler/get_available_states</service>
    <service>scheduler/get_available_transitions</service>
    <service>scheduler/get_transition_graph</service>'>

  <!-- What an operator does on one robot. -->
  <!ENTITY operating '
    <topics subscribe="ALLOW"><topic>scheduler/status</topic><topic>scheduler/episodes</topic></topics>
    <services request="ALLOW">&arming;&lifecycle;</services>
    <actions call="ALLOW"><action>scheduler/execute</action></actions>'>

  <!-- What every scheduler does in the namespace of the governor's side. -->
  <!ENTITY member '
    <topics publish="ALLOW"><topic>governor/reports</topic><topic>version_server/robots</topic></topics>
    <topics subscribe="ALLOW"><topic>version_server/release</topic></topics>
    <services request="ALLOW"><service>governor/record_episode</service></services>'>

  <!-- What a robot's nodes do in its own namespace. -->
  <!ENTITY scheduler '&our_node;
    <topics publish="ALLOW">
      <topic>command</topic>
      <topic>~/status</topic>
      <topic>~/episodes</topic>
      <topic>~/transition_event</topic>
    </topics>
    <topics subscribe="ALLOW">&observing;</topics>
    <services reply="ALLOW">&lifecycle;</services>
    <services request="ALLOW"><service>reset</service></services>
    <actions execute="ALLOW"><action>~/execute</action></actions>'>
  <!ENTITY bridge '&our_node;&hardware;
    <topics publish="ALLOW">&observing;</topics>
    <topics subscribe="ALLOW"><topic>command</topic></topics>
    <services reply="ALLOW">&arming;<service>reset</service></services>'>
  <!ENTITY simulated '&our_node;
    <topics publish="ALLOW">&observing;</topics>
    <topics subscribe="ALLOW"><topic>command</topic><topic>scheduler/status</topic></topics>
    <services reply="ALLOW"><service>reset</service></services>
    <actions call="ALLOW"><action>scheduler/execute</action></actions>'>
]>
<policy version="0.2.0">
  <enclaves>
    <enclave path="/skill_marshal/watcher">
      <profiles>
        <profile ns="&ns;" node="client">&watching;</profile>
      </profiles>
    </enclave>
    <enclave path="/skill_marshal/proposer">
      <profiles>
        <profile ns="&ns;" node="client">
          &watching;
          <services request="ALLOW">&proposing;</services>
          <actions call="ALLOW"><action>governor/evaluate_update</action></actions>
        </profile>
      </profiles>
    </enclave>
    <enclave path="/skill_marshal/approver">
      <profiles>
        <profile ns="&ns;" node="client">
          &watching;
          <services request="ALLOW">&approving;<service>governor/*_parameter*</service></services>
        </profile>
      </profiles>
    </enclave>
    <enclave path="/skill_marshal/operator">
      <profiles>
        <profile ns="&ns;" node="client">
          &watching;
          &operating;
          <services request="ALLOW"><service>governor/supply_outcome</service></services>
        </profile>
        <profile ns="/robot_1" node="client">&operating;</profile>
        <profile ns="/robot_2" node="client">&operating;</profile>
      </profiles>
    </enclave>

    <enclave path="/skill_marshal/governor">
      <profiles>
        <profile ns="&ns;" node="governor">
          &our_node;
          <topics publish="ALLOW"><topic>~/decisions</topic><topic>~/status</topic><topic>~/replies/*</topic></topics>
          <topics subscribe="ALLOW"><topic>~/reports</topic><topic>scheduler/status</topic></topics>
          <services reply="ALLOW">
            &approving;
            &proposing;
            <service>~/record_episode</service>
            <service>~/supply_outcome</service>
          </services>
          <actions execute="ALLOW"><action>~/evaluate_update</action></actions>
        </profile>
        <profile ns="&ns;" node="version_server">
          &our_node;
          <topics publish="ALLOW"><topic>~/release</topic></topics>
          <topics subscribe="ALLOW"><topic>~/robots</topic></topics>
          <services reply="ALLOW">
            <service>~/get_file</service>
            <service>~/files/*</service>
            <service>~/get_report</service>
            <service>~/list_decisions</service>
            <service>~/list_ecms</service>
          </services>
        </profile>
      </profiles>
    </enclave>

    <enclave path="/skill_marshal/robot">
      <profiles>
        <profile ns="&ns;" node="scheduler">
          &scheduler;
          &member;
          <topics subscribe="ALLOW"><topic>governor/replies/&id;</topic></topics>
          <services request="ALLOW"><service>version_server/get_file</service></services>
        </profile>
        <profile ns="&ns;" node="robot_bridge">&bridge;</profile>
        <profile ns="&ns;" node="sim_robot">&simulated;</profile>
      </profiles>
    </enclave>

    <enclave path="/skill_marshal/robot_1">
      <profiles>
        <profile ns="&ns;" node="scheduler">
          &member;
          <topics subscribe="ALLOW"><topic>governor/replies/robot_1</topic></topics>
          <services request="ALLOW"><service>version_server/files/robot_1</service></services>
        </profile>
        <profile ns="/robot_1" node="scheduler">&scheduler;</profile>
        <profile ns="/robot_1" node="robot_bridge">&bridge;</profile>
        <profile ns="/robot_1" node="sim_robot">&simulated;</profile>
      </profiles>
    </enclave>

    <enclave path="/skill_marshal/robot_2">
      <profiles>
        <profile ns="&ns;" node="scheduler">
          &member;
          <topics subscribe="ALLOW"><topic>governor/replies/robot_2</topic></topics>
          <services request="ALLOW"><service>version_server/files/robot_2</service></services>
        </profile>
        <profile ns="/robot_2" node="scheduler">&scheduler;</profile>
        <profile ns="/robot_2" node="robot_bridge">&bridge;</profile>
        <profile ns="/robot_2" node="sim_robot">&simulated;</profile>
      </profiles>
    </enclave>
  </enclaves>
</policy>
