uint64 generation  # the one that the next episode will run; 0 before any is loaded
string state  # inactive, idle or running
string[] compositions
string load_error  # why the newest release is not loaded; empty if it is
string details_json
