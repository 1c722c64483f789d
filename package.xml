<?xml version="1.0"?>
<package format="3">
  <name>skill_marshal</name>
  <version>0.1.0</version>
  <description>Probes a retrained robot skill in paired simulation, publishes the verdict, and only then swaps it in.</description>
  <maintainer email="maintainers@skill-marshal.example">The skill_marshal maintainers</maintainer>
  <license>Apache-2.0</license>

  <buildtool_depend>ament_cmake</buildtool_depend>
  <buildtool_depend>ament_cmake_python</buildtool_depend>
  <buildtool_depend>rosidl_default_generators</buildtool_depend>

  <depend>action_msgs</depend>
  <depend>builtin_interfaces</depend>

  <!-- The Python libraries come from pip, at the versions in setup.py. -->
  <exec_depend>launch</exec_depend>
  <exec_depend>launch_ros</exec_depend>
  <exec_depend>lifecycle_msgs</exec_depend>
  <exec_depend>rcl_interfaces</exec_depend>
  <exec_depend>rclpy</exec_depend>
  <exec_depend>rosidl_default_runtime</exec_depend>

  <member_of_group>rosidl_interface_packages</member_of_group>
  <export>
    <build_type>ament_cmake</build_type>
  </export>
</package>
