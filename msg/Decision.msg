# Delivered at least once; `decision_id` tells repeats apart.
string verdict  # accept, reject, inconclusive, error or cancelled; empty if nothing was judged
string reason  # it starts with the conclusion
string skill
string kind  # verdict, dry_run, approval, rollback and more; docs/ros.md lists them
string proposal_id
string decision_id
uint64 generation  # the release that stands once this has taken effect
bool activated  # whether this decision made that release
string label
string ecm_id
string selector
string actor
builtin_interfaces/Time stamp  # on the wall clock

# The comparison that decided, as fractions; `pairs` is 0 if there was none.
uint32 pairs
float64 incumbent_rate  # the anchor's, if it was the anchor that decided
float64 candidate_rate
float64 difference
float64 difference_low
float64 difference_high
string details_json  # the whole record, with every comparison and seed
