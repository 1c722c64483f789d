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

  <exec_depend>control_msgs</exec_depend>
  <exec_depend>diagnostic_msgs</exec_depend>
  <exec_depend>geometry_msgs</exec_depend>
  <exec_depend>launch</exec_depend>
  <exec_depend>launch_ros</exec_depend>
  <exec_depend>lifecycle_msgs</exec_depend>
  <exec_depend>rcl_interfaces</exec_depend>
  <exec_depend>rclpy</exec_depend>
  <exec_depend>ros2launch</exec_depend>
  <exec_depend>rosidl_default_runtime</exec_depend>
  <exec_depend>sensor_msgs</exec_depend>
  <exec_depend>std_srvs</exec_depend>
  <exec_depend>tf2_msgs</exec_depend>

  <!-- The Python libraries of setup.py are newer than Ubuntu's, or have no rosdep key, and pip refuses the system's
       Python. `make venv` installs them, and these are what it needs. OpenCV loads OpenGL and GLib. -->
  <exec_depend>libglib-dev</exec_depend>
  <exec_depend>opengl</exec_depend>
  <exec_depend>python3-dev</exec_depend>
  <exec_depend>python3-numpy</exec_depend>
  <exec_depend>python3-venv</exec_depend>
  <exec_depend>python3-yaml</exec_depend>

  <test_depend>ament_cmake_test</test_depend>
  <test_depend>python3-hypothesis</test_depend>
  <test_depend>python3-pytest</test_depend>
  <test_depend>python3-pytest-timeout</test_depend>
  <test_depend>rosgraph_msgs</test_depend>

  <member_of_group>rosidl_interface_packages</member_of_group>
  <export>
    <build_type>ament_cmake</build_type>
  </export>
</package>
