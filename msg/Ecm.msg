# One version of a skill.
string skill
string label
string id  # the SHA-256 of its file
string task  # the skill's home task
string details_json
