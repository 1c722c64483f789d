uint8 UNKNOWN=0
uint8 ACHIEVED=1
uint8 NOT_ACHIEVED=2

builtin_interfaces/Time stamp
uint64 episode  # as given to `reset`
uint32 step  # 0 after the reset, then rising
string[] names  # features, in any order; only those that the composition reads are needed
uint32[] sizes
float64[] values  # side by side, in the order of `names`
uint8 goal  # whether the task's goal holds at this step
string fault  # if not empty, the episode is aborted with this cause
string details_json
