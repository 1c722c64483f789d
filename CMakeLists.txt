cmake_minimum_required(VERSION 3.20)
project(skill_marshal)

find_package(ament_cmake REQUIRED)
find_package(ament_cmake_python REQUIRED)
find_package(builtin_interfaces REQUIRED)
find_package(rosidl_default_generators REQUIRED)

file(GLOB interfaces RELATIVE "${PROJECT_SOURCE_DIR}" CONFIGURE_DEPENDS msg/*.msg srv/*.srv action/*.action)
rosidl_generate_interfaces(${PROJECT_NAME} ${interfaces} DEPENDENCIES builtin_interfaces)

# Much of the build is spent reading the same headers again for each interface. This relies on how a version of rosidl
# names things, so `make` asks for it only with the pinned wheels.
option(SKILL_MARSHAL_UNITY_BUILD "Read the headers once for each library of type support" OFF)
if(SKILL_MARSHAL_UNITY_BUILD)
  set(support ${PROJECT_NAME}__rosidl_typesupport)
  set_target_properties(${support}_c ${support}_cpp ${support}_fastrtps_c ${support}_fastrtps_cpp ${support}_introspection_c
    PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_compile_options(${support}_fastrtps_cpp PRIVATE -Wno-redundant-decls)
  # This one's files cannot be joined.
  target_precompile_headers(${support}_introspection_cpp PRIVATE <algorithm> <array> <memory> <string> <vector>)
endif()

# rosidl may export NumPy's headers, which CMake refuses when they lie in a venv inside this folder.
if(TARGET ${PROJECT_NAME}__rosidl_generator_py)
  set_property(TARGET ${PROJECT_NAME}__rosidl_generator_py PROPERTY INTERFACE_INCLUDE_DIRECTORIES "")
endif()

ament_get_python_install_dir(python_dir)
install(DIRECTORY src/skill_marshal_core src/skill_marshal_ros DESTINATION "${python_dir}" PATTERN __pycache__ EXCLUDE)
install(DIRECTORY config skills DESTINATION "${python_dir}/skill_marshal_core/_shipped")
install(DIRECTORY config launch skills DESTINATION share/${PROJECT_NAME} PATTERN __pycache__ EXCLUDE)

# Each executable picks its Python when it starts, whichever Python ran colcon.
# --symlink-install links to the configured file, so that file must be executable itself.
function(install_entry_point name module destination)
  configure_file(scripts/entry_point.py.in "entry_points/${name}" @ONLY
    FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
  install(PROGRAMS "${PROJECT_BINARY_DIR}/entry_points/${name}" DESTINATION "${destination}")
endfunction()

foreach(node demo governor robot_bridge scheduler sim_robot version_server)
  install_entry_point(${node} skill_marshal_ros.${node} lib/${PROJECT_NAME})
endforeach()
install_entry_point(skill-marshal skill_marshal_core.cli.app bin)

# `colcon test` runs the demo on what was installed. It fails unless one update is rejected and one swapped in.
if(BUILD_TESTING)
  find_package(ament_cmake_test REQUIRED)
  ament_add_test(demo COMMAND "${PROJECT_BINARY_DIR}/entry_points/demo"
    GENERATE_RESULT_FOR_RETURN_CODE_ZERO WORKING_DIRECTORY "${PROJECT_BINARY_DIR}" TIMEOUT 1200)
endif()

ament_export_dependencies(rosidl_default_runtime)
ament_package()
