"""The sliding-window job, in which each event is searched for among the last ones and then joins them."""
