"""Classification: from labelled documents to a run that labels others, and shows why."""
