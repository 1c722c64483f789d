uint64 generation
bool paused
string stage  # "warming up", "idle", or what the worker is doing
string[] queue  # proposal ids, oldest first
string[] to_review  # those that await approval, or are inconclusive
string monitor  # off, idle, watching, clear, blind (too few outcomes to tell) or harmful
string monitor_detail
string details_json
