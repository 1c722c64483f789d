# One finished episode on the robot.
string id
builtin_interfaces/Time stamp  # its end, on the wall clock
uint64 generation
string release_id  # the `decision_id` of that release
string composition
string outcome  # success, failure, aborted or unknown
uint32 steps
string cause  # why it was aborted
string details_json
