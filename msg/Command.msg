builtin_interfaces/Time stamp
uint64 episode
uint32 step  # of the observation that it answers
bool hold  # keep pose and grip; the episode is over, and `action` is empty
float64[] action  # each in [-1, 1]
string cause  # why it holds
string details_json
