# What the robot should run.
uint64 generation
Ecm[] ecms
string[] compositions
string decision_id  # the decision that made it
string details_json  # the whole record, which the scheduler loads from
