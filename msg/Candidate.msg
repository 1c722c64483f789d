# A new version of one skill.
string skill
string path  # of the ECM file, on the governor's machine
uint8[] data  # or the file's bytes
string label
KeyValue[] options  # room to grow; an unknown key is refused
