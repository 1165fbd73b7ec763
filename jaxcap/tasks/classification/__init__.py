"""Classification: from labelled documents to a model that labels others, and shows why."""
