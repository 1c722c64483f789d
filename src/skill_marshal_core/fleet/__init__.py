"""Does an update work on the robot? The robot's episodes, the monitor that reads them, and what the robot runs."""
